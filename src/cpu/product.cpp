// Matrix products and convolutions, cut up as cpu/product_plan.h says. A task lists where its left
// rows are, calls a register tile for each tile and panel, and passes the sums to the epilogue.
#include <algorithm>
#include <array>

#include "cpu/generators.h"
#include "cpu/pass.h"
#include "cpu/product_plan.h"
#include "cpu/transpose.h"

namespace firesteel::cpu {
namespace {

using code::Register;
using loop::Loop;
using loop::Term;

TileWork work_of(const ProductPlan& plan, const Target& target) {
  const Loop& run = plan.depth.back();
  const auto stride_of = [&](const loop::TermRef& operand) {
    const Term& load = stored(operand);
    return load.kind == Term::Kind::Load ? stride_along(load.offset(), run.counter).value_or(0) : 0;
  };
  TileWork work{
      .shape = plan.shape,
      .dtype = plan.right->dtype,
      .right_dtype = plan.right_in_place ? stored(plan.right).dtype : plan.right->dtype,
      .left_stride = stride_of(plan.left),
      .right_stride = plan.right_in_place ? stride_of(plan.right_in_place) : plan.shape.width(),
      .even_runs = run.extent.known_divisor() % 2 == 0,
      .rows_change = plan.left->kind != Term::Kind::Load, .adds = plan.splits_depth()};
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
        run_loops_(plan_.depth.begin(), plan_.depth.end() - 1),
        listed_rows_((plan_.tiles_in_task + 1) * plan_.shape.rows) {
    const Size kept_tiles = plan_.splits_depth() ? plan_.tiles_in_task * plan_.panels_in_task : 1;
    sums_ = emitter.scratch(work_.dtype, kept_tiles * plan_.shape.rows * width_);
    if (!plan_.right_in_place) {
      packed_ = emitter.scratch(work_.dtype, plan_.panels_in_task * plan_.panel_elements());
    }
    starts_ = emitter.scratch(DType::Int64, iterations(run_loops_));
    rows_ =
        emitter.scratch(DType::Int64, listed_rows_ * (is_padded() ? iterations(run_loops_) : 1));
  }

  Workload run() {
    if (is_padded()) zeros_ = make_zeros();
    list_starts();
    loop::Loops loops = plan_.batch;
    Shape blocks(loops.size(), 1);
    loops.insert(loops.end(), {plan_.tile, plan_.panel});
    blocks.insert(blocks.end(), {plan_.tiles_in_task, plan_.panels_in_task});
    const code::Variable has_rows(builder_.constant({DType::Bool}, std::int64_t{0}));
    const Size tasks = for_each_task(emitter_, loops, blocks, [&](std::span<const Span> spans) {
      const Span& tiles = spans[spans.size() - 2];
      const Span& panels = spans.back();
      for_each(emitter_, spans.first(plan_.batch.size()), [&] {
        // The tasks of one block of rows follow each other, and share the list.
        builder_.branch(equal(panels.first, 0) | ~has_rows.get(), [&] { list_rows(tiles); });
        has_rows.set(1);
        emit_task(tiles, panels);
      });
    });
    const Size vectors = iterations(plan_.batch) * plan_.panel.extent * plan_.shape.vectors;
    // Even a single row must wait for the right operand to arrive.
    return {tasks,
            vectors * (plan_.row.extent + 2) * (iterations(plan_.depth) + cost_of(plan_.epilogue))};
  }

 private:
  bool is_padded() const { return work_.rows_change; }
  bool has_one_run() const { return run_loops_.empty(); }
  Register current(const Loop& loop) const { return emitter_.index(loop.counter); }

  Size current_run() const {
    Size run;
    for (const Loop& loop : run_loops_) run = run * loop.extent + loop.counter;
    return run;
  }

  // The first run of a block of the first depth loop, and how many it has.
  Register runs_before(Register outer) const {
    return has_one_run()
               ? builder_.index(0)
               : outer *
                     emitter_.index(loop::iterations({run_loops_.begin() + 1, run_loops_.end()}));
  }

  Size at_depth_zero(const Size& offset) const {
    std::vector<std::pair<Size, Size>> zeros;
    for (const Loop& loop : plan_.depth) zeros.emplace_back(loop.counter, 0);
    return substitute(offset, loop::replacing(std::move(zeros)));
  }

  // What a row in the padding reads.
  Register make_zeros() {
    const Size& stride = work_.left_stride;
    const Size reach = stride * max(plan_.depth.back().extent - 1, 0);
    if (provably_nonnegative(stride) &&
        provably_less(reach * byte_size(work_.dtype), code::Builder::kZeroBytes)) {
      return builder_.zeros(work_.dtype);
    }
    const Register first = offset(emitter_.scratch(work_.dtype, max(reach, -reach) + 1),
                                  emitter_.index(max(-reach, 0)));
    builder_.loop(0, emitter_.index(plan_.depth.back().extent), 1, [&](Register step) {
      store(offset(first, step * emitter_.index(stride)),
            builder_.constant({work_.dtype}, std::int64_t{0}));
    });
    return first;
  }

  // Without padding, every row's runs start at the same distances from its first.
  void list_starts() {
    Size start;
    if (!is_padded()) {
      const Size& left = plan_.left->offset();
      start = substitute(left, plan_.depth.back().counter, 0) - at_depth_zero(left);
    }
    for_each(emitter_, run_loops_,
             [&] { store(offset(starts_, emitter_.index(current_run())), emitter_.index(start)); });
  }

  // A tile with more rows than it needs reads on in the list, so the last row is repeated there.
  void list_rows(const Span& tiles) {
    const Register first = tiles_.first_row(tiles.first);
    const Register count = tiles_.first_row(tiles.limit) - first;
    const int spare = plan_.row.extent.is_constant() ? 0 : plan_.shape.rows;
    builder_.loop(0, count + spare, 1, [&](Register i) {
      const auto at_row =
          emitter_.bind(plan_.row.counter, first + (spare == 0 ? i : min(i, count - 1)));
      if (!is_padded()) {
        store_address(offset(rows_, i),
                      offset(emitter_.buffer(plan_.left->id),
                             emitter_.index(at_depth_zero(plan_.left->offset()))));
        return;
      }
      const auto at_start = emitter_.bind(plan_.depth.back().counter, builder_.index(0));
      for_each(emitter_, run_loops_, [&] {
        // A guard that never holds has been folded to its zero.
        const Register address = plan_.left->kind == Term::Kind::Constant
                                     ? zeros_
                                     : select(emitter_.holds(plan_.left->sizes),
                                              emitter_.address(stored(plan_.left)), zeros_);
        store_address(offset(rows_, emitter_.index(current_run() * listed_rows_) + i), address);
      });
    });
  }

  void set_runs(const Span& depth) {
    const Register pitch = emitter_.index(is_padded() ? listed_rows_ : 0);
    if (has_one_run()) {
      store(starts_, depth.first * emitter_.index(work_.left_stride));
      tile_.set_runs(starts_, builder_.index(1), depth.limit - depth.first, pitch);
      return;
    }
    tile_.set_runs(offset(starts_, runs_before(depth.first)),
                   runs_before(depth.limit - depth.first),
                   emitter_.index(plan_.depth.back().extent), pitch);
  }

  // The address of the current panel's row for the start of a block of the first depth loop.
  Register right_address(Register outer) const {
    const Term& right = stored(plan_.right_in_place);
    const Size first = substitute(at_depth_zero(right.offset()), plan_.lane.counter, 0);
    return offset(
        emitter_.buffer(right.id),
        emitter_.index(first) + (outer * emitter_.index(plan_.inner_depth() * work_.right_stride)));
  }

  void emit_task(const Span& tiles, const Span& panels) {
    const Loop& outer = plan_.depth[0];
    const Register blocks = emitter_.index(
        plan_.splits_depth() ? max(ceil_divide(outer.extent, plan_.depth_block), 1) : 1);
    builder_.loop(0, blocks, 1, [&](Register block) {
      const Span depth = block_of(emitter_, outer, block, plan_.depth_block);
      if (packed_) for_each(emitter_, {&panels, 1}, [&] { pack(depth, packed_panel(panels)); });
      set_runs(depth);
      const Register tile_count = tiles.limit - tiles.first;
      const Register share = plan_.prefetch == Prefetch::Rows
                                 ? (depth.limit - depth.first + tile_count - 1) / tile_count
                                 : (tile_count + (plan_.panel_row_bytes() - 1)) / tile_count;
      for_each(emitter_, std::array{tiles, panels}, [&] {
        const Register tile = current(plan_.tile);
        const Register position = tile - tiles.first;
        Register sums = sums_;
        if (plan_.splits_depth()) {
          const Register slot = (position * emitter_.index(plan_.panels_in_task)) + current(plan_.panel) - panels.first;
 sums = offset(sums_, slot * (plan_.shape.rows * width_));
          tile_.set_earlier(select(equal(block, 0), builder_.zeros(work_.dtype), sums));
        }
        if (plan_.prefetch == Prefetch::Stream) prefetch_stream(depth, position, share);
        if (plan_.prefetch == Prefetch::Rows) prefetch_rows(depth, position, share);
        Register rows = offset(rows_, tiles_.first_row(tile) - tiles_.first_row(tiles.first));
        if (is_padded())
          rows = offset(rows, runs_before(depth.first) * emitter_.index(listed_rows_));
        tile_.call(tiles_, tile, rows, packed_ ? packed_panel(panels) : right_address(depth.first),
                   sums);
        builder_.branch(equal(block, blocks - 1), [&] { emit_epilogue(sums); });
      });
    });
  }

  Register packed_panel(const Span& panels) const {
    return offset(packed_,
                  (current(plan_.panel) - panels.first) * emitter_.index(plan_.panel_elements()));
  }

  // Where the current panel starts in the right operand's own memory.
  Size panel_start() const {
    return substitute(at_depth_zero(stored(plan_.right).offset()), plan_.column.counter,
                      plan_.panel.counter * width_);
  }

  // Every step of every tile prefetches an equal share of what comes next, in bytes.
  void prefetch_stream(const Span& depth, Register position, Register share) {
    const Register next = offset(emitter_.buffer(stored(plan_.right).id),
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
    const Register next = offset(emitter_.buffer(right.id), emitter_.index(panel_start()) + skip);
    builder_.loop(position * share, (position + 1) * share, 1, [&](Register row) {
      const Register first = retype(offset(next, row * stride), DType::UInt8);
      for (std::int64_t byte = 0; byte < plan_.panel_row_bytes();
           byte += emitter_.target().cache_line_bytes) {
        prefetch(offset(first, byte), 2);
      }
    });
  }

  void pack(const Span& outer, Register panel) {
    const Register first_column = current(plan_.panel) * width_;
    if (has_one_run()) {
      pack_panel(emitter_, plan_.right, outer, plan_.column, first_column, width_, panel);
      return;
    }
    for_each(emitter_, {&outer, 1}, [&] {
      for_each(emitter_, std::span(run_loops_).subspan(1), [&] {
        const Span run = whole(emitter_, plan_.depth.back());
        const Register before = emitter_.index(current_run()) - runs_before(outer.first);
        pack_panel(emitter_, plan_.right, run, plan_.column, first_column, width_,
                   offset(panel, before * run.limit * width_));
      });
    });
  }

  void emit_epilogue(Register sums) {
    const Register tile = current(plan_.tile);
    const Register first_row = tiles_.first_row(tile);
    const Span columns = block_of(emitter_, plan_.column, current(plan_.panel), width_);
    const int lanes = plan_.shape.lanes;
    const Cover cover{lanes, plan_.shape.vectors % 2 == 0 ? 2 * lanes : lanes};
    builder_.loop(0, tiles_.height(tile), 1, [&](Register row) {
      const auto bound = emitter_.bind(plan_.row.counter, first_row + row);
      for_each_strip(emitter_, columns, cover, [&] {
        const Register column = current(plan_.column) - columns.first;
        emitter_.set_result(0, load(offset(sums, (row * width_) + column), emitter_.strip().lanes));
        emit_in_order(emitter_, plan_.epilogue);
      });
    });
  }

  Emitter& emitter_;
  code::Builder& builder_;
  ProductPlan plan_;
  int width_;
  TileWork work_;
  TileCaller tile_;
  RowTiles tiles_;
  loop::Loops run_loops_;  // All depth loops but the last.
  Size listed_rows_;       // The room in `rows_` for each run.
  Register sums_;
  Register packed_;
  Register starts_;
  Register rows_;
  Register zeros_;
};

}  // namespace

Workload emit(Emitter& emitter, const loop::Kernel& kernel, const loop::Product& product) {
  return ProductGenerator(emitter, plan_product(emitter, kernel, product)).run();
}

}  // namespace firesteel::cpu
