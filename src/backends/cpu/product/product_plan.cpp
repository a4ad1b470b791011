#include "backends/cpu/product/product_plan.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "backends/cpu/product/few_rows.h"
#include "backends/cpu/product/matrix_tile.h"
#include "ir/loop/layout.h"
#include "support/text.h"

namespace firesteel::cpu {
namespace {

using loop::Loop;
using loop::Term;
using loop::TermRef;

// Whether consecutive steps through the depth loops are `step` elements apart.
bool is_dense(const Size& offset, const loop::Loops& depth, Size step) {
  for (const Loop& loop : std::views::reverse(depth)) {
    if (loop.extent != 1 && stride_along(offset, loop.counter) != step) return false;
    step = step * loop.extent;
  }
  return true;
}

Size at_zero(const Size& size, const loop::Loops& loops) {
  std::vector<std::pair<Size, Size>> zeros;
  for (const Loop& loop : loops) zeros.emplace_back(loop.counter, 0);
  return substitute(size, loop::replacing(std::move(zeros)));
}

TermRef at(const TermRef& term, const Size& counter, const Size& value) {
  return loop::TermRewrite(loop::replacing({{counter, value}}))(term);
}

// The numbers of `operand` along `dot`, as an int32.
TermRef as_words(const TermRef& operand, const Loop& dot) {
  const std::int64_t length = dot.extent.constant();
  const Size first = substitute(stored(operand).offset(), dot.counter, 0);
  if (operand->is_direct_load() && stride_along(operand->offset(), dot.counter) == Size(1) &&
      first.known_divisor() % length == 0) {
    return loop::load_term(DType::Int32, operand->id, first / length);
  }
  const auto apply = [](Primitive primitive, const TermRef& a, const TermRef& b) {
    return loop::apply_term(primitive, DType::Int32, {a, b});
  };
  const auto constant = [](std::int64_t n) { return loop::constant_term(DType::Int32, n); };
  const std::int64_t bits = 32 / length;
  TermRef word;
  for (std::int64_t i = 0; i < length; ++i) {
    TermRef part = at(operand, dot.counter, i);
    if (is_float(part->dtype)) part = loop::apply_term(Primitive::Bitcast, DType::Int16, {part});
    part = apply(Primitive::And, loop::apply_term(Primitive::Cast, DType::Int32, {part}),
                 constant((1 << bits) - 1));
    word = word ? apply(Primitive::Or, word, apply(Primitive::ShiftLeft, part, constant(i * bits)))
                : part;
  }
  return word;
}

TermRef in_panels(const TiledProduct& product, const TermRef& term) {
  return at(term, product.column.counter,
            product.panel.counter * product.shape.width() + product.lane.counter);
}

// A tile reads the scales without a copy.
void require_dense_scales(const TiledProduct& product) {
  for (const TermRef& term : {product.right_scale, product.right_sum}) {
    if (term &&
        !is_dense(in_panels(product, term)->offset(), product.run_loops(), product.shape.width())) {
      fail(ErrorKind::Internal, "the scales of a product's weights do not lie in panels");
    }
  }
}

TermRef find_panels(const TiledProduct& product, const loop::Program& program) {
  if (product.interleaves() || product.computes_right()) return nullptr;
  const int width = product.shape.width();
  const TermRef panels = in_panels(product, product.right);
  const Term& load = stored(panels);
  // The last panel may read past its columns, but not past the buffer.
  const bool in_bounds =
      product.column.extent.known_divisor() % width == 0 ||
      provably_less(load.offset(), program.buffers[load.id].elements / product.dot->length());
  const std::optional<Size> step = stride_along(load.offset(), product.depth.back().counter);
  const bool is_readable = stride_along(load.offset(), product.lane.counter) == Size(1) &&
                           in_bounds && step && !has_counters(*step) &&
                           is_dense(load.offset(), product.depth, *step);
  return is_readable ? panels : nullptr;
}

// Few rows would leave most of it empty, and it cannot stop within its steps for a scale.
bool suits_matrix_unit(const ProductLoops& product) {
  return !provably_at_most(product.row.extent, FewRows::kMostRows) &&
         product.format.group % (MatrixTile::kStepsAtOnce * product.dot->length()) == 0 &&
         product.format.right_zero == 0 && !product.format.has_nibbles;
}

}  // namespace

const Term& stored(const TermRef& operand) {
  const bool is_leaf = operand->kind == Term::Kind::Load || operand->operands.empty();
  return is_leaf ? *operand : stored(operand->operands[0]);
}

TileShape ProductLoops::tile_for(const Size& columns, const Target& target) const {
  if (pairing) return tile_for_pairs(target);
  // Weights that another graph may pair lie in narrower panels than their number calls for.
  const Size step = stride_along(stored(right).offset(), depth.back().counter).value_or(0);
  const bool lies_for_pairs = !can_be_repacked() && step == tile_for_pairs(target).width();
  return choose_tile(
      lies_for_pairs && !format.is_narrow() && right->dtype == DType::Float32 ? step : columns,
      right->dtype, target, *dot, format.has_nibbles);
}

TileShape ProductLoops::tile_of(const ProductSchedule& schedule, const Target& target) const {
  TileShape shape = tile_for(column.extent, target);
  shape.rows = schedule.tile_rows;
  shape.vectors = schedule.tile_vectors;
  return shape;
}

bool ProductLoops::can_be_repacked() const {
  return !has_groups() && stride_along(stored(right).offset(), column.counter);
}

bool ProductLoops::computes_right() const {
  return !(right->is(Primitive::Cast) ? right->operands[0] : right)->is_direct_load();
}

Size ProductLoops::left_stride() const {
  const Term& load = stored(left);
  if (load.kind != Term::Kind::Load) return 0;
  return stride_along(load.offset(), depth.back().counter).value_or(0);
}

std::optional<std::int64_t> ProductLoops::left_pitch_in_place() const {
  // Rows that lie a multiple of this many words apart push each other out of the cache.
  constexpr std::int64_t kClashingPitch = 1024;
  const int length = dot->length();
  if (is_padded() || row.extent.known_divisor() % MatrixTile::kMostRows != 0 ||
      !is_dense(left->offset(), depth, length) ||
      at_depth_zero(left->offset()).known_divisor() % (MatrixTile::kStepsAtOnce * length) != 0) {
    return std::nullopt;
  }
  const std::optional<Size> stride = stride_along(left->offset(), row.counter);
  if (!stride || !stride->is_constant()) return std::nullopt;
  const std::int64_t pitch = stride->constant() / length;
  return pitch % kClashingPitch != 0 ? std::optional(pitch) : std::nullopt;
}

std::optional<Size> ProductLoops::find_batch_shift() const {
  const Term& load = stored(left);
  if (batch.empty() || has_groups() || load.kind != Term::Kind::Load) return std::nullopt;
  Size shift = load.offset() - at_zero(load.offset(), batch);
  const auto is_fixed = [&](const Size& condition) {
    return condition == at_zero(condition, batch);
  };
  if (depends_on(shift, row.counter) || shift != at_depth_zero(shift) ||
      (is_padded() && !(fits_shared_zeros(shift) && std::ranges::all_of(left->sizes, is_fixed)))) {
    return std::nullopt;
  }
  return shift;
}

bool ProductLoops::fits_shared_zeros(const Size& shift) const {
  const Size reach = shift + left_stride() * max(depth.back().extent - 1, 0);
  return provably_nonnegative(shift) && provably_nonnegative(left_stride()) &&
         provably_less((reach + dot->length() - 1) * byte_size(left->dtype),
                       vector_ir::Builder::kZeroBytes);
}

Size ProductLoops::at_depth_zero(const Size& offset) const { return at_zero(offset, depth); }

Size ProductLoops::current_run() const {
  Size run;
  for (const Loop& loop : run_loops()) run = run * loop.extent + loop.counter;
  return run;
}

ProductLoops flatten_product(const Problem& problem) {
  const loop::Kernel& kernel = problem.kernel;
  const auto& product = std::get<loop::Product>(kernel.form);
  ProductLoops flat{.column = kernel.loops.back(),
                    .depth = product.depth,
                    .dot = &find_dot(product.format.instruction, problem.target),
                    .right = product.dot ? as_words(product.right, *product.dot) : product.right,
                    .format = product.format,
                    .right_scale = product.right_scale,
                    .right_sum = product.format.left_zero != 0 ? product.group_sum : nullptr,
                    .counter_count = kernel.counter_count};
  loop::Loops rows;
  for (const Loop& loop : std::span(kernel.loops).first(kernel.loops.size() - 1)) {
    (depends_on(stored(flat.right).offset(), loop.counter) ? flat.batch : rows).push_back(loop);
  }
  const Size count = iterations(rows);
  flat.row = flat.new_loop(count);
  std::vector<std::pair<Size, Size>> coordinates;
  Size stride = 1;
  for (const Loop& loop : std::views::reverse(rows)) {
    coordinates.emplace_back(loop.counter,
                             loop::coordinate(flat.row.counter, stride, loop.extent, count));
    stride = stride * loop.extent;
  }
  flat.from_row = loop::replacing(std::move(coordinates));
  loop::TermRewrite flatten(flat.from_row);
  flat.left = flatten(product.dot ? at(product.left, product.dot->counter, 0) : product.left);
  if (const auto& pairing = product.pairing) {
    flat.pairing = {flatten(pairing->left_sum), flatten(pairing->right_sum),
                    flatten(pairing->spread), flatten(pairing->needed_spread)};
  }
  if (flat.has_groups()) {
    flat.left_scale = flatten(product.left_scale);
    if (product.format.right_zero != 0) flat.left_sum = flatten(product.group_sum);
    // Only whole groups may be set apart as a block of the depth.
    if (flat.depth.size() == 1) flat.depth.insert(flat.depth.begin(), flat.new_loop(1));
  }
  if (flat.left->kind == Term::Kind::Guarded &&
      std::ranges::any_of(flat.left->sizes, [&](const Size& condition) {
        return depends_on(condition, flat.depth.back().counter);
      })) {
    flat.depth.push_back(flat.new_loop(1));
  }
  if (flat.is_on_matrix_unit() && !suits_matrix_unit(flat)) {
    flat.dot = &row_by_row(*flat.dot, problem.target);
  }
  return flat;
}

std::int64_t TiledProduct::panel_row_bytes() const {
  return std::int64_t{shape.width()} * byte_size(stored(right).dtype);
}

bool TiledProduct::has_dense_panels() const {
  return stride_along(stored(right_in_panels).offset(), depth.back().counter) ==
         Size(shape.width());
}

Prefetch TiledProduct::possible_prefetch(bool packs_right) const {
  const Size& offset = stored(right).offset();
  const std::optional<Size> column_stride = stride_along(offset, column.counter);
  if (packs_right ? is_dense(offset, depth, 1) && column_stride == total_depth()
                  : is_dense(stored(right_in_panels).offset(), depth, shape.width())) {
    return Prefetch::Stream;
  }
  const bool has_rows = depth.size() == 1 && column_stride == Size(1) && tile.extent.hint() > 1 &&
                        is_dense(offset, depth, stride_along(offset, depth[0].counter).value_or(0));
  return has_rows ? Prefetch::Rows : Prefetch::None;
}

Size TiledProduct::row_blocks(const ProductSchedule& schedule) const {
  const Size blocks = max(ceil_divide(tile.extent, schedule.tiles_in_task), 1);
  return schedule.row_split == RowSplit::Paired ? ceil_divide(blocks, 2) * 2 : blocks;
}

Size TiledProduct::tiles_in_block(const ProductSchedule& schedule) const {
  if (schedule.row_split == RowSplit::Fixed) return schedule.tiles_in_task;
  return max(ceil_divide(tile.extent, row_blocks(schedule)), 1);
}

TiledProduct tile_product(ProductLoops loops, TileShape shape, const loop::Program& program) {
  TiledProduct product{std::move(loops), shape};
  product.tile = product.new_loop(ceil_divide(product.row.extent, shape.rows));
  product.panel = product.new_loop(ceil_divide(product.column.extent, shape.width()));
  product.lane = product.new_loop(shape.width());
  product.right_in_panels = find_panels(product, program);
  require_dense_scales(product);
  return product;
}

ProductPlan plan_product(const Problem& problem, const ProductSchedule& schedule) {
  ProductLoops loops = flatten_product(problem);
  const TileShape shape = loops.tile_of(schedule, problem.target);
  ProductPlan plan{tile_product(std::move(loops), shape, problem.program), schedule};
  loop::TermRewrite flatten(plan.from_row);
  for (const loop::Pass& pass : problem.kernel.passes) {
    for (loop::Store store : pass.stores) {
      store.place = flatten(store.place);
      store.value = flatten(store.value);
      plan.epilogue.stores.push_back(std::move(store));
    }
  }
  plan.tiles_in_task = plan.tiles_in_block(schedule);
  plan.panels_in_task = max(length_of(schedule.panels_in_task, plan.panel.extent), 1);
  if (schedule.sweeps_batch) plan.batch_shift = plan.find_batch_shift();
  plan.depth_block = length_of(schedule.depth_block, plan.depth[0].extent);
  if (!schedule.packs_right) plan.right_in_place = plan.right_in_panels;
  if (schedule.prefetches) plan.prefetch = plan.possible_prefetch(schedule.packs_right);
  // In panels, a column's step is a whole block's; in a transposed matrix, its whole depth.
  const Size column_step =
      schedule.packs_right ? plan.total_depth() : plan.depth_block * plan.inner_depth();
  plan.prefetch_distance =
      plan.panels_in_task * shape.width() * (plan.prefetch == Prefetch::Rows ? 1 : column_step);
  return plan;
}

}  // namespace firesteel::cpu
