// Reductions, scans and sorts.
#include <algorithm>
#include <utility>

#include "ir/graph/shaping.h"
#include "passes/lower/lowering.h"

namespace firesteel::loop {
namespace {

struct AxisSplit {
  Axes kept;
  Axes reduced;
};

AxisSplit split_axes(const Axes& order, const Axes& reduced) {
  AxisSplit split;
  for (const int axis : order) {
    (std::ranges::count(reduced, axis) != 0 ? split.reduced : split.kept).push_back(axis);
  }
  return split;
}

bool runs_along_rows(const Shape& index, const Axes& order, const Axes& reduced,
                     const CostModel& costs) {
  double run = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    const double extent = typical_iterations(loops_over(index, {*axis}));
    if (std::ranges::count(reduced, *axis) != 0) {
      run *= extent;
    } else if (index[*axis] != 0) {
      return costs.reduces_along_rows(run, extent, typical_iterations(loops_over(index, order)));
    }
  }
  return true;
}

// Makes `kernel` reduce pieces of its longest loop into the buffer `partial`, and returns the
// kernel that reduces those.
Kernel split_reduction(Kernel& kernel, std::int64_t pieces, int partial) {
  Pass& pass = kernel.passes[0];
  Store& store = pass.stores[0];
  Kernel finish = kernel;
  const Loop piece = kernel.new_loop(pieces);
  finish.counter_count = kernel.counter_count;

  Loop& longest =
      *std::ranges::max_element(pass.loops, {}, [](auto& l) { return l.extent.hint(); });
  const Size length = ceil_divide(longest.extent, pieces);
  Loop within = kernel.new_loop(length);
  // The counter's range holds only for the loop as it was, so the last pieces are cut short.
  within.extent = max(min(length, longest.extent - piece.counter * length), 0);
  store.value = TermRewrite(
      replacing({{longest.counter, piece.counter * length + within.counter}}))(store.value);
  longest = within;
  store.place = load_term(store.place->dtype, partial,
                          piece.counter * iterations(kernel.loops) + store.place->offset());
  kernel.loops.insert(kernel.loops.begin(), piece);

  finish.form = Nest{.along_rows = finish.loops.empty()};
  finish.passes[0].loops = {piece};
  finish.passes[0].stores[0].value = store.place;
  return finish;
}

}  // namespace

void Lowering::lower_reduction(const Compute& step) {
  const Node& own = node(step.node);
  const auto& [axes, combiner] = own.get<ReduceAttributes>();
  Kernel kernel = new_kernel(step.node);
  Shape index = new_index(kernel, node(own.operands[0]).type.shape);
  const TermRef value = read_operand(step, 0, index);
  const auto [kept, reduced] = split_axes(step.order, axes);
  const bool along_rows = runs_along_rows(index, step.order, reduced, costs_);
  kernel.loops = loops_over(index, kept);
  const Loops inner = loops_over(index, reduced);

  for (const int axis : reduced) index[axis] = 0;
  const TermRef place = values_.element(step.results[0], index);
  if (inner.empty()) {
    add_map(std::move(kernel), index, {place, value}, Coverage::Whole);
    return;
  }
  kernel.form = Nest{along_rows};
  kernel.passes = {{inner, {{place, value, Store::Mode::Reduce, combiner}}}};
  if (const std::int64_t pieces = costs_.pieces_of_reduction(kernel); pieces > 1) {
    const auto partial = static_cast<int>(program_.buffers.size());
    program_.buffers.push_back(
        {Buffer::Kind::Temporary, own.type.dtype, pieces * iterations(kernel.loops)});
    Kernel finish = split_reduction(kernel, pieces, partial);
    add(std::exchange(kernel, std::move(finish)), Coverage::Piece);
  }
  add(std::move(kernel));
}

void Lowering::lower_estimated_sum(const Compute& step) {
  const Node& own = node(step.node);
  const int rank = own.type.rank();
  Kernel kernel = new_kernel(step.node);
  const Shape all = new_index(kernel, node(own.operands[1]).type.shape);
  const Shape index(all.begin(), all.begin() + rank);
  Store store{values_.element(step.results[0], index), read_operand(step, 0, index)};
  store.exact = {loops_over(all, shaping::axis_range(rank, static_cast<int>(all.size()))),
                 read_operand(step, 1, all)};
  add_map(std::move(kernel), index, std::move(store), Coverage::Whole);
}

void Lowering::lower_scan(const Compute& step) {
  const Node& own = node(step.node);
  const auto [axis, combiner] = own.get<ScanAttributes>();
  Kernel kernel = new_kernel(step.node);
  const Shape index = new_index(kernel, own.type.shape);
  const auto [kept, scanned] = split_axes(step.order, {axis});
  const Store store{values_.element(step.results[0], index), read_operand(step, 0, index),
                    Store::Mode::Scan, combiner};
  kernel.loops = loops_over(index, kept);
  kernel.passes = {{loops_over(index, scanned), {store}}};
  add(std::move(kernel));
}

void Lowering::lower_sort(const Compute& step) {
  const Node& own = node(step.node);
  const auto [axis, descending] = own.get<SortAttributes>();
  const Shape& shape = node(own.operands[0]).type.shape;
  Kernel kernel = new_kernel(step.node);
  Shape index = new_index(kernel, shape);
  index[axis] = 0;
  kernel.loops = loops_over(index, row_major(own.type.rank()));
  kernel.form = Sort{read_operand(step, 0, index), values_.element(step.results[0], index),
                     shape[axis], own.type.shape[axis], descending};
  add(std::move(kernel));
}

}  // namespace firesteel::loop
