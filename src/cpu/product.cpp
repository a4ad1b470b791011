// Matrix products and convolutions, cut up as cpu/product_plan.h says. A tile's sums pass through
// scratch memory to the epilogue, whose code thus exists once whatever the tile's height.
#include <algorithm>
#include <bit>

#include "cpu/generators.h"
#include "cpu/pass.h"
#include "cpu/product_plan.h"
#include "cpu/transpose.h"

namespace firesteel::cpu {
namespace {

using code::Register;
using loop::Loop;
using loop::Term;

class ProductGenerator {
 public:
  ProductGenerator(Emitter& emitter, ProductPlan plan)
      : emitter_(emitter),
        builder_(emitter.builder()),
        plan_(std::move(plan)),
        width_(plan_.shape.width()) {
    const Size kept_tiles = plan_.splits_depth() ? plan_.tiles_in_task : 1;
    sums_ = emitter.scratch(dtype(), kept_tiles * plan_.shape.rows * width_);
    if (!plan_.right_in_place)
      packed_ = emitter.scratch(dtype(), plan_.depth_block * plan_.inner_depth() * width_);
    const Size low = plan_.row.extent / plan_.tile.extent;
    low_height_ = emitter.index(low);
    tall_tiles_ = emitter.index(plan_.row.extent - low * plan_.tile.extent);
  }

  Workload run() {
    loop::Loops loops = plan_.batch;
    Shape blocks(loops.size(), 1);
    loops.insert(loops.end(), {plan_.tile, plan_.panel});
    blocks.insert(blocks.end(), {plan_.tiles_in_task, plan_.panels_in_task});
    const Size tasks = for_each_task(emitter_, loops, blocks, [&](std::span<const Span> spans) {
      for_each(emitter_, spans.first(plan_.batch.size()),
               [&] { emit_task(spans[spans.size() - 2], spans.back()); });
    });
    const Size vectors = iterations(plan_.batch) * plan_.panel.extent * plan_.shape.vectors;
    // Even a single row must wait for the right operand to arrive.
    return {tasks,
            vectors * (plan_.row.extent + 2) * (iterations(plan_.depth) + cost_of(plan_.epilogue))};
  }

 private:
  struct Rows {
    Register first;
    Register count;
  };
  // Where one row of the left operand is read.
  struct Stream {
    Register address;
    Register stride;
  };

  DType dtype() const { return plan_.right->dtype; }
  Register first_column() const { return emitter_.index(plan_.panel.counter) * width_; }

  Rows current_rows() const {
    const Register tile = emitter_.index(plan_.tile.counter);
    if (tall_tiles_.known() == Number(std::int64_t{0})) return {tile * low_height_, low_height_};
    return {(tile * low_height_) + min(tile, tall_tiles_),
            select(tile < tall_tiles_, low_height_ + 1, low_height_)};
  }

  void emit_task(const Span& tiles, const Span& panels) {
    if (plan_.panels_in_task != 1) {
      for_each(emitter_, std::array{tiles, panels}, [&] {
        emit_tile(whole(emitter_, plan_.depth[0]), sums_);
        emit_epilogue(sums_);
      });
      return;
    }
    for_each(emitter_, {&panels, 1}, [&] {
      start_prefetching(tiles.limit - tiles.first);
      const Loop& outer = plan_.depth[0];
      const Register blocks = emitter_.index(
          plan_.splits_depth() ? max(ceil_divide(outer.extent, plan_.depth_block), 1) : 1);
      builder_.loop(0, blocks, 1, [&](Register block) {
        const Span depth = block_of(emitter_, outer, block, plan_.depth_block);
        if (packed_) pack(depth);
        for_each(emitter_, {&tiles, 1}, [&] {
          const Register position = emitter_.index(plan_.tile.counter) - tiles.first;
          const Register sums =
              plan_.splits_depth() ? offset(sums_, position * (plan_.shape.rows * width_)) : sums_;
          emit_tile(depth, sums);
          builder_.branch(equal(block, blocks - 1), [&] { emit_epilogue(sums); });
        });
      });
    });
  }

  // Runs `body` in all depth loops but the last, and gives it that one.
  void for_each_run(const Span& outer, const std::function<void(const Span&)>& body) {
    if (plan_.depth.size() == 1) {
      body(outer);
      return;
    }
    for_each(emitter_, {&outer, 1}, [&] {
      for_each(emitter_, std::span(plan_.depth).subspan(1, plan_.depth.size() - 2),
               [&] { body(whole(emitter_, plan_.depth.back())); });
    });
  }

  // The row of the packed panel for the start of the current run.
  Register packed_run(const Span& outer) const {
    if (plan_.depth.size() == 1) return packed_;
    Size position;
    for (const Loop& loop : plan_.depth) {
      position = position * loop.extent + (&loop == &plan_.depth.back() ? 0 : loop.counter);
    }
    const Register skipped = outer.first * emitter_.index(plan_.inner_depth());
    return offset(packed_, (emitter_.index(position) - skipped) * width_);
  }

  void pack(const Span& outer) {
    for_each_run(outer, [&](const Span& run) {
      pack_panel(emitter_, plan_.right, run, plan_.column, first_column(), width_,
                 packed_run(outer));
    });
  }

  // Every step of every tile prefetches an equal share of what comes next.
  void start_prefetching(Register tile_count) {
    if (!plan_.prefetch_distance) return;
    const Term& right = stored(plan_.right);
    std::vector<std::pair<Size, Size>> start = {
        {plan_.column.counter, plan_.panel.counter * width_}};
    for (const Loop& loop : plan_.depth) start.emplace_back(loop.counter, 0);
    const Size ahead =
        substitute(right.offset(), loop::replacing(std::move(start))) + *plan_.prefetch_distance;
    prefetch_base_ = retype(offset(emitter_.buffer(right.id), emitter_.index(ahead)), DType::UInt8);
    prefetch_step_ = (tile_count + (panel_row_bytes() - 1)) / tile_count;
    prefetched_.emplace(builder_.index(0));
  }

  std::int64_t panel_row_bytes() const {
    return std::int64_t{width_} * byte_size(stored(plan_.right).dtype);
  }

  void prefetch_ahead(int steps) const {
    if (!prefetched_) return;
    const std::int64_t line = emitter_.target().cache_line_bytes;
    const std::int64_t tiles = std::max<std::int64_t>(plan_.tiles_in_task.hint(), 1);
    const Register done = prefetched_->get();
    for (std::int64_t byte = 0; byte * tiles < steps * panel_row_bytes(); byte += line) {
      prefetch(offset(offset(prefetch_base_, done), byte), 2);
    }
    prefetched_->set(done + (prefetch_step_ * steps));
  }

  // The heights that get code of their own, in falling order.
  std::vector<int> heights() const {
    const Size& rows = plan_.row.extent;
    if (rows.is_constant()) {
      const auto low = static_cast<int>((rows / plan_.tile.extent).constant());
      return rows % plan_.tile.extent == 0 ? std::vector{low} : std::vector{low + 1, low};
    }
    const int most = plan_.shape.rows;
    return rows.range().low >= std::int64_t{most} * most ? std::vector{most, most - 1}
                                                         : std::vector{most, most - 1, 2};
  }

  void emit_tile(const Span& depth, Register sums) {
    emit_tile(depth, sums, current_rows(), heights());
  }

  void emit_tile(const Span& depth, Register sums, const Rows& rows, std::span<const int> heights) {
    if (heights.size() == 1) {
      emit_tile(depth, sums, rows, heights[0]);
      return;
    }
    builder_.branch(
        rows.count > heights[1], [&] { emit_tile(depth, sums, rows, heights[0]); },
        [&] { emit_tile(depth, sums, rows, heights.subspan(1)); });
  }

  void emit_tile(const Span& depth, Register sums, const Rows& rows, int height) {
    // A tile with more rows than it needs repeats the last.
    const bool is_exact = plan_.row.extent.is_constant() || height == plan_.shape.rows;
    std::vector<Register> row_numbers(height);
    for (int i = 0; i < height; ++i) {
      row_numbers[i] =
          rows.first + (is_exact || i == 0 ? builder_.index(i) : min(rows.count - 1, i));
      divide_early(row_numbers[i]);
    }
    const RegisterTile tile(builder_, dtype(), {height, plan_.shape.vectors, plan_.shape.lanes});
    if (plan_.left->kind != Term::Kind::Constant) {
      for_each_run(depth, [&](const Span& run) {
        emit_run(tile, run, streams(row_numbers, run, is_exact),
                 packed_ ? packed_run(depth) : Register{});
      });
    }
    if (!plan_.splits_depth()) {
      tile.spill(sums);
      return;
    }
    const Register earlier = select(equal(depth.first, 0), builder_.zeros(dtype()), sums);
    tile.spill(sums, [&](int row, int column) {
      return load(offset(earlier, (row * width_) + column), plan_.shape.lanes);
    });
  }

  // A row's coordinates are found once, before the depth loops, where the builder will reuse them.
  void divide_early(Register row) {
    if (plan_.left->kind == Term::Kind::Constant) return;
    const auto bound = emitter_.bind(plan_.row.counter, row);
    for (const Monomial& monomial : stored(plan_.left).offset().monomials()) {
      for (const AtomRef& factor : monomial.factors) {
        if (factor->counters == loop::counters_of(plan_.row.counter)) emitter_.index(Size(factor));
      }
    }
  }

  // A row that lies in the padding reads zeros.
  std::vector<Stream> streams(std::span<const Register> rows, const Span& run,
                              bool are_consecutive) {
    const Term& left = stored(plan_.left);
    const Size stride = stride_along(left.offset(), run.loop.counter).value_or(0);
    const std::optional<Size> row_stride = stride_along(left.offset(), plan_.row.counter);
    const bool zeros_suffice =
        provably_nonnegative(stride) &&
        provably_at_most(stride * run.loop.extent * byte_size(dtype()), code::Builder::kZeroBytes);
    const auto at_start = emitter_.bind(run.loop.counter, run.first);
    std::vector<Stream> all;
    Register first_address;
    for (const Register row : rows) {
      const auto at_row = emitter_.bind(plan_.row.counter, row);
      Stream stream{emitter_.address(left), emitter_.index(stride)};
      if (all.empty()) first_address = stream.address;
      if (are_consecutive && row_stride && row_stride->is_constant()) {
        stream.address = offset(first_address, row_stride->constant() * std::ssize(all));
      }
      if (plan_.left->kind == Term::Kind::Guarded) {
        const Register inside = emitter_.holds(plan_.left->sizes);
        stream.address = select(inside, stream.address, builder_.zeros(dtype()));
        if (!zeros_suffice) stream.stride = select(inside, stream.stride, 0);
      }
      all.push_back(stream);
    }
    return all;
  }

  void emit_run(const RegisterTile& tile, const Span& run, const std::vector<Stream>& left,
                Register packed) {
    const int lanes = plan_.shape.lanes;
    const int unroll = run.loop.extent.known_divisor() % 2 == 0 ? 2 : 1;
    const bool is_whole = plan_.depth.size() > 1 || !plan_.splits_depth();
    const Register length = is_whole ? run.limit : run.limit - run.first;
    builder_.loop(0, length, unroll, [&](Register first_step) {
      prefetch_ahead(unroll);
      for (int i = 0; i < unroll; ++i) {
        const auto broadcast = [&](int row) {
          return load(offset(offset(left[row].address, first_step * left[row].stride),
                             left[row].stride * i));
        };
        const auto right = [&](int vector) {
          if (packed)
            return load(offset(packed, (first_step * width_) + ((i * width_) + (vector * lanes))),
                        lanes);
          const auto at_depth = emitter_.bind(run.loop.counter, run.first + first_step + i);
          const auto at_lane = emitter_.bind(plan_.lane.counter,
                                             builder_.index(std::int64_t{vector} * lanes), {lanes});
          return emitter_.wide_value(plan_.right_in_place);
        };
        tile.accumulate(broadcast, right);
      }
    });
  }

  void emit_epilogue(Register sums) {
    const Rows rows = current_rows();
    const Span columns =
        block_of(emitter_, plan_.column, emitter_.index(plan_.panel.counter), width_);
    const int lanes = plan_.shape.lanes;
    const Cover cover{lanes, plan_.shape.vectors % 2 == 0 ? 2 * lanes : lanes};
    builder_.loop(0, rows.count, 1, [&](Register row) {
      const auto bound = emitter_.bind(plan_.row.counter, rows.first + row);
      for_each_strip(emitter_, columns, cover, [&] {
        const Register column = emitter_.index(plan_.column.counter) - columns.first;
        emitter_.set_result(0, load(offset(sums, (row * width_) + column), emitter_.strip().lanes));
        emit_in_order(emitter_, plan_.epilogue);
      });
    });
  }

  Emitter& emitter_;
  code::Builder& builder_;
  ProductPlan plan_;
  int width_;
  Register sums_;
  Register packed_;
  Register low_height_;
  Register tall_tiles_;  // The first so many tiles have one row more.
  Register prefetch_base_;
  Register prefetch_step_;
  std::optional<code::Variable> prefetched_;
};

}  // namespace

Workload emit(Emitter& emitter, const loop::Kernel& kernel, const loop::Product& product) {
  return ProductGenerator(emitter, plan_product(emitter, kernel, product)).run();
}

}  // namespace firesteel::cpu
