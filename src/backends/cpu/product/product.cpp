// Matrix products and convolutions, cut up as product_schedule.h says. A task
// lists where its left rows are, calls a register tile for each tile and panel, and passes the sums
// to the epilogue.
#include "backends/cpu/product/product.h"

#include <algorithm>
#include <array>
#include <limits>

#include "backends/cpu/emit/pass.h"
#include "backends/cpu/emit/prefetch.h"
#include "backends/cpu/emit/transpose.h"
#include "backends/cpu/product/few_rows.h"
#include "backends/cpu/product/left_rows.h"
#include "backends/cpu/product/matrix_tile.h"
#include "backends/cpu/product/product_plan.h"
#include "backends/cpu/product/right_panels.h"
#include "backends/vector_ir/tiles.h"

namespace firesteel::cpu {
namespace {

using loop::Loop;
using loop::Term;
using vector_ir::Register;

// It takes so many steps in the time of one vector instruction.
constexpr int kGainOfMatrixUnit = 5;

TileWork work_of(const ProductPlan& plan, const Target& target) {
  const Loop& run = plan.depth.back();
  TileWork work{
      .shape = plan.shape,
      .dtype = plan.left->dtype,
      .right_dtype = plan.right_in_place ? stored(plan.right).dtype : plan.right->dtype,
      .left_stride = plan.left_stride(),
      .right_stride =
          plan.right_in_place
              ? stride_along(stored(plan.right_in_place).offset(), run.counter).value_or(0)
              : plan.shape.width(),
      .even_runs = run.extent.known_divisor() % 2 == 0,
      .rows_change = plan.is_padded(),
      .adds = plan.splits_depth(),
      .dot = plan.dot,
      .format = plan.format};
  if (plan.has_groups()) work.right_scale_dtype = plan.right_scale->dtype;
  if (plan.prefetch == Prefetch::Stream) {
    const Size lines =
        ceil_divide(2 * plan.panel_row_bytes(),
                    target.cache_line_bytes * std::max<std::int64_t>(plan.tiles_in_task.hint(), 1));
    work.prefetches_a_pair = static_cast<int>(lines.constant());
  }
  return work;
}

class ProductGenerator {
 public:
  ProductGenerator(Emitter& emitter, ProductPlan plan)
      : emitter_(emitter),
        builder_(emitter.builder()),
        plan_(std::move(plan)),
        width_(plan_.shape.width()),
        work_(work_of(plan_, emitter.target())),
        tile_(emitter, work_),
        tiles_(emitter.index(plan_.row.extent), plan_.row.extent, plan_.shape),
        left_(emitter, plan_, max(plan_.tiles_in_task * plan_.shape.rows, FewRows::kMostRows)),
        few_rows_(emitter, plan_, left_, work_) {
    const Size kept_tiles = plan_.splits_depth() ? plan_.tiles_in_task * plan_.panels_in_task : 1;
    sums_ = emitter.scratch(work_.sum_dtype(), kept_tiles * plan_.shape.rows * width_);
    if (!plan_.right_in_place) {
      packed_ = emitter.scratch(work_.word_dtype(), plan_.panels_in_task * plan_.panel_elements());
    }
    if (plan_.is_on_matrix_unit()) matrix_.emplace(emitter, work_, tile_);
    if (matrix_ && plan_.copies_left()) {
      copy_ = matrix_->room_for(plan_.tiles_in_task * plan_.shape.rows,
                                plan_.depth_block * plan_.inner_depth());
    }
  }

  Workload run() {
    if (matrix_) builder_.branch(has_many_rows(), [&] { configure_tiles(builder_); });
    const Size tasks = plan_.batch_shift ? emit_tasks_of_rows() : emit_tasks();
    if (matrix_) builder_.branch(has_many_rows(), [&] { release_tiles(builder_); });
    const Size steps = ceil_divide(iterations(plan_.depth), matrix_ ? kGainOfMatrixUnit : 1);
    const Size vectors = iterations(plan_.batch) * plan_.panel.extent * plan_.shape.vectors;
    // Even a single row must wait for the right operand to arrive.
    return {tasks, vectors * (plan_.row.extent + 2) * (steps + cost_of(plan_.epilogue))};
  }

 private:
  Register current(const Loop& loop) const { return emitter_.index(loop.counter); }
  Register has_many_rows() const { return equal(emitter_.index(few_rows_.is_taken()), 0); }

  void list_rows(const Span& tiles) const {
    const Register first = tiles_.first_row(tiles.first);
    left_.list(first, tiles_.first_row(tiles.limit) - first);
  }

  Size emit_tasks() {
    loop::Loops loops = plan_.batch;
    Shape blocks(loops.size(), 1);
    loops.insert(loops.end(), {plan_.tile, plan_.panel});
    blocks.insert(blocks.end(), {few_rows_.tiles_in_task(), few_rows_.panels_in_task()});
    const vector_ir::Variable has_rows(builder_.constant({DType::Bool}, std::int64_t{0}));
    return for_each_task(emitter_, loops, blocks, [&](std::span<const Span> spans) {
      const Span& tiles = spans[spans.size() - 2];
      const Span& panels = spans.back();
      for_each(emitter_, spans.first(plan_.batch.size()), [&] {
        const auto emit_many_rows = [&] {
          // The tasks of one block of rows follow each other, and share the list.
          const Register are_new = equal(panels.first, 0) | ~has_rows.get();
          builder_.branch(are_new, [&] { list_rows(tiles); });
          has_rows.set(1);
          emit_block(tiles, panels, are_new);
        };
        builder_.branch(has_many_rows(), emit_many_rows, [&] { emit_few_rows(tiles, panels); });
      });
    });
  }

  void emit_few_rows(const Span& tiles, const Span& numbers) {
    few_rows_.multiply(numbers);
    for_each(emitter_, std::array{tiles, numbers}, [&] {
      const Register number = current(plan_.panel);
      emit_epilogue(few_rows_.panel_for(number),
                    few_rows_.sums(number - numbers.first, tiles_, current(plan_.tile)));
    });
  }

  Size emit_tasks_of_rows() {
    return for_each_task(emitter_, {plan_.tile}, {plan_.tiles_in_task},
                         [&](std::span<const Span> tiles) {
                           list_rows(tiles[0]);
                           for_each(emitter_, plan_.batch,
                                    [&] { emit_block(tiles[0], whole(emitter_, plan_.panel)); });
                         });
  }

  // `are_new` says whether the rows are others than the last block's. If it is missing, they are.
  void emit_block(const Span& tiles, const Span& panels, Register are_new = {}) {
    const Loop& outer = plan_.depth[0];
    const Size count =
        plan_.splits_depth() ? max(ceil_divide(outer.extent, plan_.depth_block), 1) : 1;
    const Register blocks = emitter_.index(count);
    builder_.loop(0, blocks, 1, [&](Register block) {
      const Span depth = block_of(emitter_, outer, block, plan_.depth_block);
      if (packed_) for_each(emitter_, {&panels, 1}, [&] { pack(depth, packed_panel(panels)); });
      left_.set_runs(tile_, depth);
      if (copy_) copy_rows(tiles, depth, plan_.splits_depth() ? Register{} : are_new);
      const Register tile_count = tiles.limit - tiles.first;
      const Register share = plan_.prefetch == Prefetch::Rows
                                 ? (depth.limit - depth.first + tile_count - 1) / tile_count
                                 : (tile_count + (plan_.panel_row_bytes() - 1)) / tile_count;
      for_each(emitter_, std::array{tiles, panels}, [&] {
        const Register tile = current(plan_.tile);
        const Register position = tile - tiles.first;
        Register sums = sums_;
        if (plan_.splits_depth()) {
          const Register slot = (position * emitter_.index(plan_.panels_in_task)) +
                                (current(plan_.panel) - panels.first);
          sums = offset(sums_, slot * (plan_.shape.rows * width_));
          tile_.set_earlier(select(equal(block, 0), builder_.zeros(work_.sum_dtype()), sums));
        }
        if (plan_.prefetch == Prefetch::Stream) prefetch_stream(depth, position, share);
        if (plan_.prefetch == Prefetch::Rows) prefetch_rows(depth, position, share);
        set_right_scales(emitter_, plan_, tile_, depth.first);
        const Register listed = tiles_.first_row(tile) - tiles_.first_row(tiles.first);
        const Register rows = left_.table(listed, depth);
        const Register right = packed_ ? packed_panel(panels)
                                       : panel_address(emitter_, plan_, plan_.right, depth.first);
        const Register takes_pairs = may_take_pairs();
        if (matrix_) {
          matrix_->call(tiles_.heights(), tiles_.height(tile),
                        copy_ ? copy_->from(listed) : left_in_place(tile, depth), rows, right,
                        sums);
        } else {
          call_tile(rows, right, sums, takes_pairs);
        }
        builder_.branch(equal(block, blocks - 1),
                        [&] { emit_epilogue(current(plan_.panel), sums, takes_pairs); });
      });
    });
  }

  // Whether every row of the tile has the spread that every column of the panel needs.
  Register may_take_pairs() {
    if (!plan_.pairing) return {};
    const Register tile = current(plan_.tile);
    const vector_ir::Variable least(
        builder_.constant({DType::Float32}, std::numeric_limits<double>::infinity()));
    builder_.loop(0, tiles_.height(tile), 1, [&](Register row) {
      const auto bound = emitter_.bind(plan_.row.counter, tiles_.first_row(tile) + row);
      least.set(min(least.get(), emitter_.value(plan_.pairing->spread)));
    });
    const vector_ir::Variable lacks(builder_.constant({DType::Bool}, std::int64_t{0}));
    const Span columns = block_of(emitter_, plan_.column, current(plan_.panel), width_);
    for_each_strip(emitter_, columns, {plan_.shape.lanes, plan_.shape.lanes}, [&] {
      const Register needs = least.get() < emitter_.value(plan_.pairing->needed_spread);
      lacks.set(lacks.get() | (needs.lanes() > 1 ? any(needs) : needs));
    });
    return ~lacks.get();
  }

  // The last panel leaves out the vectors that hold only padding.
  void call_tile(Register rows, Register right, Register sums, Register takes_pairs) {
    const auto call = [&](int vectors) {
      const auto call_with = [&](bool pairs) {
        tile_.call(tiles_, current(plan_.tile), rows, right, sums, {vectors, pairs});
      };
      if (!takes_pairs) return call_with(false);
      builder_.branch(takes_pairs, [&] { call_with(true); }, [&] { call_with(false); });
    };
    const Size last = ceil_divide(plan_.column.extent, plan_.shape.lanes) % plan_.shape.vectors;
    if (!last.is_constant() || last == 0 || plan_.has_groups()) return call(plan_.shape.vectors);
    builder_.branch(
        current(plan_.panel) + 1 < emitter_.index(plan_.panel.extent),
        [&] { call(plan_.shape.vectors); }, [&] { call(static_cast<int>(last.constant())); });
  }

  void copy_rows(const Span& tiles, const Span& depth, Register are_new) const {
    const auto copy = [&] {
      if (!matrix_ || !copy_) return;
      matrix_->copy(left_.table(builder_.index(0), depth),
                    tiles_.first_row(tiles.limit) - tiles_.first_row(tiles.first), *copy_);
    };
    are_new ? builder_.branch(are_new, copy) : copy();
  }

  MatrixTile::Left left_in_place(Register tile, const Span& depth) const {
    const auto at_row = emitter_.bind(plan_.row.counter, tiles_.first_row(tile));
    const Register start = offset(emitter_.memory_of(*plan_.left),
                                  emitter_.index(plan_.at_depth_zero(plan_.left->offset())));
    return {offset(retype(start, DType::Int32), depth.first * emitter_.index(plan_.inner_depth())),
            builder_.index(plan_.left_pitch_in_place().value_or(0))};
  }

  Register packed_panel(const Span& panels) const {
    return offset(packed_,
                  (current(plan_.panel) - panels.first) * emitter_.index(plan_.panel_elements()));
  }

  // Where the current panel starts in the right operand's own memory.
  Size panel_start() const {
    return substitute(plan_.at_depth_zero(stored(plan_.right).offset()), plan_.column.counter,
                      plan_.panel.counter * width_);
  }

  // Every step of every tile prefetches an equal share of what comes next, in bytes.
  void prefetch_stream(const Span& depth, Register position, Register share) {
    const Register next = offset(emitter_.memory_of(stored(plan_.right)),
                                 emitter_.index(panel_start() + plan_.prefetch_distance));
    const Register done =
        (depth.first * plan_.panel_row_bytes()) + (position * share * (depth.limit - depth.first));
    tile_.set_prefetch(
        offset(retype(next, DType::UInt8), done * emitter_.index(plan_.inner_depth())), share);
  }

  // Every tile prefetches a share of the rows that are packed next: of this panel's next block, or
  // of the next task's first.
  void prefetch_rows(const Span& depth, Register position, Register share) {
    const Term& right = stored(plan_.right);
    const Register stride =
        emitter_.index(stride_along(right.offset(), depth.loop.counter).value_or(0));
    const Register skip = select(equal(depth.limit, emitter_.index(depth.loop.extent)),
                                 emitter_.index(plan_.prefetch_distance), depth.limit * stride);
    const Register next = offset(emitter_.memory_of(right), emitter_.index(panel_start()) + skip);
    const int rows = plan_.interleaves() ? plan_.dot->length() : 1;  // In a step.
    builder_.loop(position * share * rows, (position + 1) * share * rows, 1, [&](Register row) {
      const Register first = retype(offset(next, row * (stride / rows)), DType::UInt8);
      for (std::int64_t byte = 0; byte < plan_.panel_row_bytes();
           byte += emitter_.target().cache_line_bytes) {
        prefetch(offset(first, byte), 2);
      }
    });
  }

  void pack(const Span& outer, Register panel) {
    const Register first_column = current(plan_.panel) * width_;
    if (plan_.depth.size() == 1) {
      pack_panel(emitter_, plan_.right, outer, plan_.column, first_column, width_, panel);
      return;
    }
    for_each(emitter_, {&outer, 1}, [&] {
      for_each(emitter_, std::span(plan_.depth).subspan(1, plan_.depth.size() - 2), [&] {
        const Span run = whole(emitter_, plan_.depth.back());
        const Register before = emitter_.index(plan_.current_run()) -
                                (outer.first * emitter_.index(plan_.inner_runs()));
        pack_panel(emitter_, plan_.right, run, plan_.column, first_column, width_,
                   offset(panel, before * run.limit * width_));
      });
    });
  }

  void emit_epilogue(Register panel, Register sums, Register took_pairs = {}) {
    const Register tile = current(plan_.tile);
    const Register first_row = tiles_.first_row(tile);
    const Span columns = block_of(emitter_, plan_.column, panel, width_);
    const int lanes = plan_.shape.lanes;
    const Cover cover{lanes, plan_.shape.vectors % 2 == 0 ? 2 * lanes : lanes};
    const Register to_next_tile = select(tile + 1 < tiles_.count(), tiles_.height(tile), 0);
    builder_.loop(0, tiles_.height(tile), 1, [&](Register row) {
      const auto bound = emitter_.bind(plan_.row.counter, first_row + row);
      for_each_strip(emitter_, columns, cover, [&] {
        const Register column = current(plan_.column) - columns.first;
        Register sum = load(offset(sums, (row * width_) + column), emitter_.strip().lanes);
        if (const auto& pairing = plan_.pairing; pairing && took_pairs) {
          const Register extra =
              emitter_.value(pairing->left_sum) + emitter_.value(pairing->right_sum);
          sum = select(took_pairs, sum - extra, sum);
        }
        emitter_.set_result(0, sum);
        emit_in_order(emitter_, plan_.epilogue);
        prefetch_ahead(emitter_, {&plan_.epilogue, 1}, plan_.column.counter, plan_.row.counter,
                       to_next_tile);
      });
    });
  }

  Emitter& emitter_;
  vector_ir::Builder& builder_;
  ProductPlan plan_;
  int width_;
  TileWork work_;
  TileCaller tile_;
  RowTiles tiles_;
  LeftRows left_;
  FewRows few_rows_;
  Register sums_;
  Register packed_;
  std::optional<MatrixTile> matrix_;
  std::optional<MatrixTile::Left> copy_;
};

}  // namespace

Workload emit(Emitter& emitter, const Problem& problem, const ProductSchedule& schedule) {
  return ProductGenerator(emitter, plan_product(problem, schedule)).run();
}

}  // namespace firesteel::cpu
