// Reductions, scans and sorts.
#include <algorithm>
#include <utility>

#include "ir/graph/shaping.h"
#include "passes/lower/lowering.h"

namespace firesteel::loop {
namespace {

// A contiguous run of this length fills vectors by itself.
constexpr double kLongRow = 8;
// In a reduction this small, what counts is that rows fuse with their neighbours.
constexpr double kTinyReduction = 1024;
// A thread's task is a row, or a strip of columns. Few long ones are cut into pieces.
constexpr double kStripColumns = 32;
constexpr double kFewTasks = 8;
constexpr double kLongTask = 1 << 16;
constexpr std::int64_t kPieces = 32;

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

bool runs_along_rows(const Shape& index, const Axes& order, const Axes& reduced) {
  double run = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    const double extent = typical_iterations(loops_over(index, {*axis}));
    if (std::ranges::count(reduced, *axis) != 0) {
      run *= extent;
    } else if (index[*axis] != 0) {
      const bool is_tiny = typical_iterations(loops_over(index, order)) <= kTinyReduction;
      return run >= kLongRow || run > extent || (run > 1 && is_tiny);
    }
  }
  return true;
}

// Makes `kernel` reduce pieces of its longest loop into the buffer `partial`, and returns the
// kernel that reduces those.
Kernel split_reduction(Kernel& kernel, int partial) {
  Pass& pass = kernel.passes[0];
  Store& store = pass.stores[0];
  Kernel finish = kernel;
  const Loop piece = kernel.new_loop(kPieces);
  finish.counter_count = kernel.counter_count;

  Loop& longest =
      *std::ranges::max_element(pass.loops, {}, [](auto& l) { return l.extent.hint(); });
  const Size length = ceil_divide(longest.extent, kPieces);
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

void Lowering::store_reduction(NodeId id) {
  const Node& own = node(id);
  Kernel kernel = new_kernel(id);
  Shape index = new_index(kernel, node(own.operands[0]).type.shape);
  const TermRef value = read(own.operands[0], index);
  const Axes order = natural_order(value, index);
  const auto& [axes, combiner] = own.get<ReduceAttributes>();
  const auto [kept, reduced] = split_axes(order, axes);
  const bool along_rows = runs_along_rows(index, order, reduced);
  kernel.loops = loops_over(index, kept);
  const Loops inner = loops_over(index, reduced);

  for (const int axis : reduced) index[axis] = 0;
  const Placement placement = allocate(own.type, order);
  placements_[id] = placement;
  if (inner.empty()) {
    add_map(std::move(kernel), index, {element(placement, index), value}, Coverage::Whole);
    return;
  }
  kernel.form = Nest{along_rows};
  kernel.passes = {{inner, {{element(placement, index), value, Store::Mode::Reduce, combiner}}}};
  const double results = typical_iterations(kernel.loops);
  const double width = along_rows ? 1 : std::min(results, kStripColumns);
  if (results < kFewTasks * width && width * typical_iterations(inner) >= kLongTask) {
    const Type pieces{own.type.dtype, {kPieces * iterations(kernel.loops)}};
    Kernel finish = split_reduction(kernel, allocate(pieces, {0}).buffer);
    fuser_.add(std::exchange(kernel, std::move(finish)), Coverage::Piece);
  }
  fuser_.add(std::move(kernel), Coverage::Whole);
}

void Lowering::store_estimated_sum(NodeId id) {
  const Node& own = node(id);
  const int rank = own.type.rank();
  Kernel kernel = new_kernel(id);
  const Shape all = new_index(kernel, node(own.operands[1]).type.shape);
  const Shape index(all.begin(), all.begin() + rank);
  const Placement placement = allocate(own.type, row_major(rank));
  Store store{element(placement, index), read(own.operands[0], index)};
  store.exact = {loops_over(all, shaping::axis_range(rank, static_cast<int>(all.size()))),
                 read(own.operands[1], all)};
  placements_[id] = placement;
  add_map(std::move(kernel), index, std::move(store), Coverage::Whole);
}

void Lowering::store_scan(NodeId id) {
  const Node& own = node(id);
  Kernel kernel = new_kernel(id);
  const Shape index = new_index(kernel, own.type.shape);
  const TermRef value = read(own.operands[0], index);
  const Axes order = natural_order(value, index);
  const auto [axis, combiner] = own.get<ScanAttributes>();
  const auto [kept, scanned] = split_axes(order, {axis});
  const Placement placement = allocate(own.type, order);
  placements_[id] = placement;
  kernel.loops = loops_over(index, kept);
  kernel.passes = {{loops_over(index, scanned),
                    {{element(placement, index), value, Store::Mode::Scan, combiner}}}};
  fuser_.add(std::move(kernel), Coverage::Whole);
}

void Lowering::store_sort(NodeId id) {
  const Node& own = node(id);
  const auto [axis, descending] = own.get<SortAttributes>();
  const Shape& shape = node(own.operands[0]).type.shape;
  const Axes order = with_fastest(own.type.rank(), axis);
  const Placement keys = strided(own.operands[0], axis);
  const Placement positions = allocate({DType::Int64, shape}, order);
  placements_[id] = positions;

  Kernel kernel = new_kernel(id);
  Shape index = new_index(kernel, shape);
  index[axis] = 0;
  kernel.loops = loops_over(index, order);
  kernel.form = Sort{element(keys, index), element(positions, index), shape[axis],
                     own.type.shape[axis], descending};
  fuser_.add(std::move(kernel), Coverage::Whole);
}

}  // namespace firesteel::loop
