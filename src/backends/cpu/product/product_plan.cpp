#include "backends/cpu/product/product_plan.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "backends/cpu/emit/loops.h"
#include "backends/cpu/emit/transpose.h"
#include "ir/graph/packed_products.h"
#include "ir/loop/layout.h"

namespace firesteel::cpu {
namespace {

using loop::Loop;
using loop::Term;
using loop::TermRef;

// With fewer tiles of rows than this, copying a strided panel costs more than it saves.
constexpr std::int64_t kTilesWorthPacking = 4;
// A panel that comes from memory is used for at least this many rows, so that they hide its fetch.
constexpr std::int64_t kLeastRowsInABlock = 192;
constexpr std::int64_t kMostRowsInABlock = 1024;
// Vector instructions. Small tasks balance the threads, and these are still cheap to find.
constexpr std::int64_t kWorkInATask = 8192;
// Enough that the last one keeps the other cores waiting only briefly.
constexpr std::int64_t kTasksForACore = 8;
// Bytes that are worth a trip to memory.
constexpr std::int64_t kLongPiece = 256;
// Blocks of depth start at a multiple of every vector's lanes.
constexpr std::int64_t kDepthUnit = 16;

void flatten_rows(Emitter& emitter, const loop::Kernel& kernel, ProductPlan& plan) {
  loop::Loops rows;
  for (const Loop& loop : std::span(kernel.loops).first(kernel.loops.size() - 1)) {
    (depends_on(stored(plan.right).offset(), loop.counter) ? plan.batch : rows).push_back(loop);
  }
  const Size count = iterations(rows);
  plan.row = emitter.new_loop(count);
  std::vector<std::pair<Size, Size>> coordinates;
  Size stride = 1;
  for (const Loop& loop : std::views::reverse(rows)) {
    coordinates.emplace_back(loop.counter,
                             loop::coordinate(plan.row.counter, stride, loop.extent, count));
    stride = stride * loop.extent;
  }
  loop::TermRewrite flatten(loop::replacing(std::move(coordinates)));
  plan.left = flatten(plan.left);
  for (loop::Store& store : plan.epilogue.stores) {
    store.place = flatten(store.place);
    store.value = flatten(store.value);
  }
}

Size depth_of(const ProductPlan& plan) { return iterations(plan.depth); }

// Whether consecutive steps through the depth loops are `step` elements apart.
bool is_dense(const Size& offset, const loop::Loops& depth, Size step) {
  for (const Loop& loop : std::views::reverse(depth)) {
    if (loop.extent != 1 && stride_along(offset, loop.counter) != step) return false;
    step = step * loop.extent;
  }
  return true;
}

void place_right(const Emitter& emitter, ProductPlan& plan) {
  const int width = plan.shape.width();
  const TermRef in_panels = loop::TermRewrite(loop::replacing(
      {{plan.column.counter, plan.panel.counter * width + plan.lane.counter}}))(plan.right);
  const Term& load = stored(in_panels);
  // The last panel may read past its columns, but not past the buffer.
  const bool in_bounds = plan.column.extent.known_divisor() % width == 0 ||
                         provably_less(load.offset(), emitter.program().buffers[load.id].elements);
  const bool is_cached = (depth_of(plan) * plan.column.extent).hint() * byte_size(load.dtype) <=
                         emitter.target().level1_bytes;
  const std::optional<Size> step = stride_along(load.offset(), plan.depth.back().counter);
  if (stride_along(load.offset(), plan.lane.counter) == Size(1) && in_bounds && step &&
      !has_counters(*step) && is_dense(load.offset(), plan.depth, *step) &&
      (*step == width || is_cached || plan.tile.extent.hint() < kTilesWorthPacking)) {
    plan.right_in_place = in_panels;
  }
}

std::int64_t typical(const Size& size) { return std::max<std::int64_t>(size.hint(), 1); }

Size at_zero(const Size& size, const loop::Loops& loops) {
  std::vector<std::pair<Size, Size>> zeros;
  for (const Loop& loop : loops) zeros.emplace_back(loop.counter, 0);
  return substitute(size, loop::replacing(std::move(zeros)));
}

std::optional<Size> find_batch_shift(const ProductPlan& plan) {
  const Term& left = stored(plan.left);
  if (plan.batch.empty() || left.kind != Term::Kind::Load) return std::nullopt;
  Size shift = left.offset() - at_zero(left.offset(), plan.batch);
  const auto is_fixed = [&](const Size& condition) {
    return condition == at_zero(condition, plan.batch);
  };
  if (depends_on(shift, plan.row.counter) || shift != plan.at_depth_zero(shift) ||
      (plan.is_padded() &&
       !(plan.fits_shared_zeros(shift) && std::ranges::all_of(plan.left->sizes, is_fixed)))) {
    return std::nullopt;
  }
  return shift;
}

// Threads that divide the rows mostly read what they wrote themselves, but each reads all weights.
// A line from another core costs more than one of those.
bool is_shared_by_rows(const ProductPlan& plan) {
  const std::int64_t rows = typical(plan.row.extent);
  return 2 * rows >= kLeastRowsInABlock &&
         2 * rows >= std::min(typical(plan.column.extent), typical(depth_of(plan)));
}

void choose_blocks(const Target& target, ProductPlan& plan) {
  const std::int64_t bytes = byte_size(plan.right->dtype);
  const std::int64_t row_bytes = plan.shape.width() * bytes;
  const std::int64_t panel_bytes = typical(depth_of(plan)) * row_bytes;
  const std::int64_t panels = typical(plan.panel.extent);
  const std::int64_t tiles = typical(plan.tile.extent);
  const std::int64_t wanted_tasks =
      ceil_divide(kTasksForACore * target.cores, typical(iterations(plan.batch))).constant();
  // Panels that are cut from the rows of a matrix are taken side by side, as memory prefers.
  const bool cuts_rows =
      !plan.right_in_place && plan.depth.size() == 1 && runs_along(plan.right, plan.column.counter);
  const std::int64_t least_group =
      cuts_rows ? std::clamp<std::int64_t>(panels / wanted_tasks, 1,
                                           std::max<std::int64_t>(kLongPiece / row_bytes, 1))
                : 1;
  const std::int64_t depth_unit = kDepthUnit * (has_blocks(plan.packing) ? kWordsInABlock : 1);
  plan.depth_block =
      even_block(plan.depth[0].extent,
                 target.level2_bytes / 4 / (least_group * typical(plan.inner_depth()) * row_bytes),
                 plan.depth.size() == 1 ? depth_unit : 1);

  if (plan.right_in_place && !plan.splits_depth() &&
      panels * panel_bytes <= target.level2_bytes / 2 &&
      tiles >= std::max(2 * kTilesWorthPacking, wanted_tasks / 2)) {
    const std::int64_t tile_work =
        typical(depth_of(plan)) * panels * plan.shape.rows * plan.shape.vectors;
    plan.tiles_in_task = std::max<std::int64_t>(kWorkInATask / tile_work, 1);
    plan.panels_in_task = max(plan.panel.extent, 1);
    if (typical(iterations(plan.batch)) * panels * panel_bytes <= target.level2_bytes / 2 &&
        tiles >= kTilesWorthPacking * kTasksForACore * target.cores / 2) {
      plan.batch_shift = find_batch_shift(plan);
      if (plan.batch_shift) plan.tiles_in_task = kTilesWorthPacking;
    }
    return;
  }
  // A convolution reads each pixel under many taps, so only the last loop tells its footprint.
  const std::int64_t left_bytes = typical(plan.depth.back().extent) * bytes;
  const std::int64_t rows =
      std::clamp(target.level2_bytes / 2 / left_bytes, kLeastRowsInABlock, kMostRowsInABlock);
  // With few panels, lower blocks of rows give every core some tasks.
  const std::int64_t most_tiles =
      std::min(rows * 4 / 3 / plan.shape.rows,
               std::max(2 * tiles * panels / wanted_tasks, kTilesWorthPacking));
  Size blocks = max(ceil_divide(plan.tile.extent, most_tiles), 1);
  if (target.cores > 1 && is_shared_by_rows(plan)) blocks = ceil_divide(blocks, 2) * 2;
  plan.tiles_in_task = max(ceil_divide(plan.tile.extent, blocks), 1);
  // Shallow panels are taken several at a time, so that the results are written in longer pieces.
  const std::int64_t group = std::min(target.level2_bytes / 8 / panel_bytes,
                                      typical(blocks) * panels / (2 * wanted_tasks));
  plan.panels_in_task =
      max(even_block(plan.panel.extent,
                     plan.splits_depth() ? least_group : std::max(group, least_group)),
          1);
  plan.prefetch = Prefetch::Stream;
}

void choose_prefetch(ProductPlan& plan) {
  const Size& offset = stored(plan.right).offset();
  const Size columns = plan.panels_in_task * plan.shape.width();
  const std::optional<Size> column_stride = stride_along(offset, plan.column.counter);
  if (plan.right_in_place &&
      is_dense(stored(plan.right_in_place).offset(), plan.depth, plan.shape.width())) {
    plan.prefetch_distance = plan.panels_in_task * plan.panel_elements();
  } else if (!plan.right_in_place && is_dense(offset, plan.depth, 1) &&
             column_stride == depth_of(plan)) {
    plan.prefetch_distance = depth_of(plan) * columns;
  } else if (plan.depth.size() == 1 && column_stride == Size(1) && plan.tile.extent.hint() > 1 &&
             is_dense(offset, plan.depth,
                      stride_along(offset, plan.depth[0].counter).value_or(0))) {
    plan.prefetch = Prefetch::Rows;
    plan.prefetch_distance = columns;
  } else {
    plan.prefetch = Prefetch::None;
  }
}

}  // namespace

const Term& stored(const TermRef& operand) {
  return operand->kind == Term::Kind::Load || operand->operands.empty() ? *operand
                                                                        : *operand->operands[0];
}

std::int64_t ProductPlan::panel_row_bytes() const {
  return std::int64_t{shape.width()} * byte_size(stored(right).dtype);
}

Size ProductPlan::left_stride() const {
  const Term& load = stored(left);
  if (load.kind != Term::Kind::Load) return 0;
  return stride_along(load.offset(), depth.back().counter).value_or(0);
}

bool ProductPlan::fits_shared_zeros(const Size& shift) const {
  const Size reach = shift + left_stride() * max(depth.back().extent - 1, 0);
  return provably_nonnegative(shift) && provably_nonnegative(left_stride()) &&
         provably_less(reach * byte_size(left->dtype), vector_ir::Builder::kZeroBytes);
}

Size ProductPlan::at_depth_zero(const Size& offset) const { return at_zero(offset, depth); }

Size ProductPlan::current_run() const {
  Size run;
  for (const Loop& loop : run_loops()) run = run * loop.extent + loop.counter;
  return run;
}

ProductPlan plan_product(Emitter& emitter, const loop::Kernel& kernel,
                         const loop::Product& product) {
  ProductPlan plan{.column = kernel.loops.back(),
                   .depth = product.depth,
                   .left = product.left,
                   .right = product.right,
                   .packing = product.packing};
  for (const loop::Pass& pass : kernel.passes) {
    plan.epilogue.stores.insert(plan.epilogue.stores.end(), pass.stores.begin(), pass.stores.end());
  }
  flatten_rows(emitter, kernel, plan);
  if (plan.left->kind == Term::Kind::Guarded &&
      std::ranges::any_of(plan.left->sizes, [&](const Size& condition) {
        return depends_on(condition, plan.depth.back().counter);
      })) {
    plan.depth.push_back(emitter.new_loop(1));
  }
  plan.shape = choose_tile(plan.column.extent, plan.right->dtype, emitter.target(), plan.packing);
  plan.tile = emitter.new_loop(ceil_divide(plan.row.extent, plan.shape.rows));
  plan.panel = emitter.new_loop(ceil_divide(plan.column.extent, plan.shape.width()));
  plan.lane = emitter.new_loop(plan.shape.width());
  place_right(emitter, plan);
  choose_blocks(emitter.target(), plan);
  if (plan.prefetch != Prefetch::None) choose_prefetch(plan);
  return plan;
}

}  // namespace firesteel::cpu
