#include "passes/layout/storage.h"

#include <algorithm>
#include <cstdint>

#include "ir/graph/ops.h"
#include "ir/graph/quantized_weights.h"
#include "support/hash.h"

namespace firesteel::loop {
namespace {

// Bounds the size of one expression, and with it the depth of recursion and the compile time.
constexpr int kLongestChain = 160;
// Each reshape that joins axes divides the index again, which can double its formula.
constexpr int kMostJoins = 4;
// From a product to its cast: a bias, which is widened too.
constexpr int kLongestRounding = 3;

// How a value's elements are asked for.
struct Demand {
  std::uint64_t context = 0;  // Names a kernel and the views on the way from it. 0 if unread.
  bool shared = false;        // There are several contexts.
  bool repeated = false;      // One context reads an element more than once.
  bool in_memory = false;

  void merge(const Demand& other) {
    shared = shared || other.shared || (context != 0 && context != other.context);
    repeated = repeated || other.repeated;
    in_memory = in_memory || other.in_memory;
    context = other.context;
  }
};

// What computing a value involves, down to the stored ones.
struct Cone {
  int cost = 0;
  int length = 0;
  int streams = 0;           // Loads that are not broadcast.
  bool is_epilogue = false;  // It alone reads a product, so storing it takes the product's place.
  int joins = 0;             // Reshapes that join axes, on the path that has most.
};

Family family_of(const Node& node) { return facts(node.primitive).family; }

bool is_product(const Node& node) {
  return node.primitive == Primitive::MatMul || node.primitive == Primitive::Convolution;
}

// The value that `id` is a slice of, perhaps negated. A 16-bit one is negated between two casts.
std::optional<NodeId> whole_of(const Graph& graph, NodeId id, bool reads_halves) {
  const auto skip = [&](Primitive primitive) {
    if (graph.nodes[id].primitive != primitive) return false;
    id = graph.nodes[id].operands[0];
    return true;
  };
  const auto skip_cast = [&] { return reads_halves && skip(Primitive::Cast); };
  skip_cast();
  if (skip(Primitive::Negate)) skip_cast();
  if (!skip(Primitive::Slice)) return std::nullopt;
  return id;
}

// Two equally long parts of one value, put together anew, as in a rotation by a right angle. No
// kernel could write these to their place on the side, so its readers may choose between two loads.
bool joins_halves(const Graph& graph, const Node& node, const CostModel& costs) {
  if (node.primitive != Primitive::Concatenate || node.operands.size() != 2) return false;
  const Type& half = graph.nodes[node.operands[0]].type;
  const Size& length = half.shape[node.get<AxisAttributes>().axis];
  const std::optional<NodeId> whole = whole_of(graph, node.operands[0], costs.reads_halves());
  return whole && whole == whole_of(graph, node.operands[1], costs.reads_halves()) &&
         half == graph.nodes[node.operands[1]].type && costs.is_worth_selecting_halves(length);
}

bool must_store(const Graph& graph, const Node& node, const CostModel& costs) {
  if (family_of(node) != Family::Other) return is_materialized(node);
  return node.primitive != Primitive::Gather && !is_padding(graph, node) &&
         !joins_halves(graph, node, costs);
}

bool widens_half(const Graph& graph, const Node& node) {
  return node.primitive == Primitive::Cast && is_half(graph.nodes[node.operands[0]].type.dtype) &&
         node.type.dtype == DType::Float32;
}

// What node `id`, which is asked for with `own`, asks of one of its operands. If it `widens`, its
// first operand is in memory in its stead.
Demand demand_on_operand(const Graph& graph, NodeId id, int position, Demand own, bool widens) {
  const Node& node = graph.nodes[id];
  if (family_of(node) == Family::Elementwise) {
    own.in_memory = own.in_memory && widens && position == 0;
    return own;
  }
  if (node.primitive == Primitive::Gather && position > 0) {
    own.in_memory = false;
    return own;
  }
  own.context = mix(mix(own.context, id), position) | 1;
  if (node.primitive == Primitive::Broadcast || node.primitive == Primitive::Window) {
    own.repeated = true;
  }
  if (family_of(node) == Family::View) return own;
  own.in_memory = is_product(node) || node.primitive == Primitive::Attention ||
                  node.primitive == Primitive::AttentionGradient ||
                  node.primitive == Primitive::Gather;
  return own;
}

bool joins_axes(const Graph& graph, const Node& node) {
  if (node.primitive != Primitive::Reshape) return false;
  Shape boundaries = contiguous_strides(node.type.shape);
  boundaries.insert(boundaries.end(), {1, product(node.type.shape)});
  return std::ranges::any_of(
      contiguous_strides(graph.nodes[node.operands[0]].type.shape),
      [&](const Size& stride) { return std::ranges::count(boundaries, stride) == 0; });
}

Cone cone_of(const Graph& graph, const Node& node, const std::vector<Cone>& cones) {
  Cone cone;
  if (family_of(node) != Family::View) {
    cone = {.cost = facts(node.primitive).cost, .length = node.operands.empty() ? 0 : 1};
  }
  if (is_padding(graph, node)) cone.cost = 0;
  for (auto operand = node.operands.begin(); operand != node.operands.end(); ++operand) {
    if (std::find(node.operands.begin(), operand, *operand) != operand) continue;
    const Cone& below = cones[*operand];
    cone = {std::min(cone.cost + below.cost, kLongestChain), cone.length + below.length,
            std::min(cone.streams + below.streams, 2), cone.is_epilogue || below.is_epilogue,
            std::max(cone.joins, below.joins)};
  }
  if (joins_axes(graph, node)) ++cone.joins;
  if (node.primitive == Primitive::Broadcast) cone.streams = 0;
  return cone;
}

std::string_view reason_to_store(const Demand& demand, const Cone& cone) {
  if (demand.in_memory) return "products, attention and gathers read their operands from memory";
  if (cone.length > kLongestChain) return "one expression would grow too long";
  if (cone.joins >= kMostJoins) return "the index arithmetic of its reshapes would grow too long";
  if (demand.repeated) return "each element is read many times, and would be computed as often";
  return demand.shared ? "it has several readers, each of which would compute it again" : "";
}

std::vector<NodeId> find_last_reads(const Graph& graph, const std::vector<bool>& stored) {
  const auto count = static_cast<NodeId>(graph.nodes.size());
  std::vector<NodeId> last(count, -1);
  for (const NodeId root : graph.roots()) last[root] = root;
  for (const Update& update : graph.updates) last[update.node] = count;
  for (NodeId id = count; id-- > 0;) {
    if (last[id] < 0) continue;
    for (const NodeId operand : graph.nodes[id].operands) {
      last[operand] = std::max(last[operand], stored[id] ? id : last[id]);
    }
  }
  return last;
}

}  // namespace

bool is_padding(const Graph& graph, const Node& node) {
  return node.primitive == Primitive::Insert &&
         graph.nodes[node.operands[0]].primitive == Primitive::Constant &&
         std::ranges::all_of(node.get<RegionAttributes>().steps,
                             [](const Size& step) { return step == 1; });
}

Storage choose_storage(const Graph& graph, const CostModel& costs) {
  const auto count = static_cast<NodeId>(graph.nodes.size());
  std::vector<Demand> demands(count);
  std::vector<bool> stored(count);
  const std::vector<bool> dequantizes = dequantizing_nodes(graph);
  std::uint64_t root_context = 0;
  for (const NodeId root : graph.roots()) demands[root].merge({.context = root_context += 2});

  // Backwards, store whatever would be computed twice.
  for (NodeId id = count; id-- > 0;) {
    const Node& node = graph.nodes[id];
    Demand demand = demands[id];
    if (demand.context == 0) continue;
    const bool computes = family_of(node) == Family::Elementwise ||
                          node.primitive == Primitive::Gather || joins_halves(graph, node, costs);
    const bool wanted = demand.shared || demand.repeated || demand.in_memory;
    const bool widens = widens_half(graph, node) || dequantizes[id];
    stored[id] = must_store(graph, node, costs) || (computes && wanted && !widens) ||
                 (is_padding(graph, node) && demand.in_memory);
    if (stored[id]) demand = {.context = mix(0, id) | 1};
    for (int i = 0; i < std::ssize(node.operands); ++i) {
      demands[node.operands[i]].merge(demand_on_operand(graph, id, i, demand, widens));
    }
  }

  // Forwards, now that it is known what each would cost, take back the trivial ones.
  std::vector<Cone> cones(count);
  std::vector<std::string_view> reasons(count);
  for (NodeId id = 0; id < count; ++id) {
    const Node& node = graph.nodes[id];
    const Demand& demand = demands[id];
    if (demand.context == 0) continue;
    const Cone cone = cone_of(graph, node, cones);
    const bool trivial =
        !cone.is_epilogue && costs.is_worth_recomputing({cone.cost, cone.streams, demand.repeated});
    if (trivial && !demand.in_memory && !must_store(graph, node, costs)) stored[id] = false;
    if (cone.length > kLongestChain && family_of(node) != Family::View) stored[id] = true;
    if (cone.joins >= kMostJoins) stored[id] = true;
    // Whatever else joins a product of 16-bit floats, its sums then never reach memory unrounded.
    if (costs.reads_halves() && cone.is_epilogue && cone.length <= kLongestRounding &&
        node.primitive == Primitive::Cast && is_half(node.type.dtype)) {
      stored[id] = true;
    }
    if (stored[id]) reasons[id] = reason_to_store(demand, cone);
    const bool in_memory =
        stored[id] || node.primitive == Primitive::Input || node.primitive == Primitive::Literal;
    cones[id] =
        in_memory ? Cone{.streams = 1, .is_epilogue = is_product(node) && !demand.shared} : cone;
  }
  std::vector<NodeId> last_read = find_last_reads(graph, stored);
  return {std::move(stored), std::move(last_read), std::move(reasons)};
}

}  // namespace firesteel::loop
