#include "frontends/aten/found_sizes.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "support/mask_blocks.h"

namespace firesteel::aten {
namespace {

// These keep the search for an earlier size from growing with the graph.
constexpr int kChecksSearched = 64;
constexpr int kNodesCompared = 64;

bool is_same_value(const Graph& graph, NodeId first, NodeId second, int& budget) {
  if (first == second) return true;
  const Node& a = graph.nodes[first];
  const Node& b = graph.nodes[second];
  return --budget > 0 && a.primitive == b.primitive && a.primitive != Primitive::Input &&
         a.type == b.type && a.results == b.results && a.attributes == b.attributes &&
         std::ranges::equal(a.operands, b.operands,
                            [&](NodeId x, NodeId y) { return is_same_value(graph, x, y, budget); });
}

bool may_be_one(const Size& size) { return is_equal(size, 1) != 0; }

// `shape` is how the flat `mask` is to be seen.
Value locate(Value mask, const Shape& shape) {
  Graph& graph = *mask.graph;
  const Size length = mask.size(0);
  const Size rank = std::ssize(shape);
  if (length == 0) return constant(graph, {DType::Int64, {rank, 0}}, std::int64_t{0});
  const Size blocks = (length / kMaskBlock) + 1;
  const Value counts = routine(graph, {"count_true", {length}, blocks, length / 8},
                               std::array{mask}, {{DType::Int64, {blocks}}})[0];
  const Value ends = blocks == 1 ? counts : scan(counts, Primitive::Add, 0);
  const Size count =
      find_count(narrow(ends, 0, blocks - 1, 1), {0, length.range().high}, length.hint() / 2);
  if (rank == 0) return constant(graph, {DType::Int64, {0, count}}, std::int64_t{0});
  return routine(graph, {"locate_true", joined({length, count, rank}, shape), blocks, length * 4},
                 std::array{mask, ends}, {{DType::Int64, {rank, count}}})[0];
}

}  // namespace

Size find_count(Value number, Range range, std::int64_t typical) {
  if (range.low == range.high) return range.low;
  number = reshape(to_long(number), {1});
  const Graph& graph = *number.graph;
  // Those of a closed region or a refused call are no longer among the checks.
  for (const NodeId id : graph.checks | std::views::reverse | std::views::take(kChecksSearched)) {
    const Node& node = graph.nodes[id];
    int budget = kNodesCompared;
    if (node.primitive == Primitive::FindSizes &&
        is_same_value(graph, node.operands[0], number.id, budget)) {
      return node.get<FindSizesAttributes>().sizes[0];
    }
  }
  return find_size(number, range, std::max<std::int64_t>(typical, 2));
}

Value nonzero_coordinates(Value x) { return locate(flatten(truth(x)), x.shape()); }

Value nonzero_positions(Value x) { return flatten(nonzero_coordinates(flatten(truth(x)))); }

Size broadcast_by_run(const Size& a, const Size& b) {
  if (a == b || b == 1) return a;
  // A parameter is 1 only if its hint is.
  if (!is_found(a)) return a.hint() == 1 ? b : a;
  if (!is_found(b)) return b.hint() == 1 ? a : b;
  if (!may_be_one(a)) return a;
  return may_be_one(b) ? a + (is_equal(a, 1) * (b - 1)) : b;
}

Value stretch_by_run(Value x, const Shape& shape) {
  const auto added = static_cast<int>(shape.size()) - x.rank();
  for (int axis = std::max(-added, 0); axis < x.rank(); ++axis) {
    const Size size = x.size(axis);
    const Size& target = shape[added + axis];
    if (size == target || size == 1 || !may_be_one(size) || !is_found(size)) continue;
    require_sizes(x, either(is_equal(size, 1), is_equal(size, target)),
                  "the size {} must broadcast to {}", to_string(size), to_string(target));
    const Value index = iota(*x.graph, target);
    x = take(x, axis, minimum(index, size_like(index, size - 1)));
  }
  return x;
}

}  // namespace firesteel::aten
