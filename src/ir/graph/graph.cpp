#include "ir/graph/graph.h"

#include <algorithm>
#include <utility>

#include "ir/graph/verify.h"
#include "support/hash.h"
#include "support/text.h"

namespace firesteel {

NodeId Graph::add(Node node) {
  node.source = current_source;
  verify(*this, node);
  nodes.push_back(std::move(node));
  return static_cast<NodeId>(nodes.size()) - 1;
}

void Graph::set_source(std::string source) {
  current_source = static_cast<int>(sources.size());
  sources.push_back(std::move(source));
}

std::vector<NodeId> Graph::roots() const {
  std::vector<NodeId> all = checks;
  for (const Output& output : outputs) all.push_back(output.node);
  for (const Update& update : updates) all.push_back(update.node);
  return all;
}

bool is_sized_by_run(const Graph& graph, const Output& output) {
  const auto has_found = [](const Shape& sizes) {
    return std::ranges::any_of(sizes, [](const Size& size) { return is_found(size); });
  };
  return has_found(graph.nodes[output.node].type.shape) || has_found(output.strides);
}

bool same_computation(const Node& a, const Node& b) {
  return a.primitive == b.primitive && a.operands == b.operands && a.type == b.type &&
         a.attributes == b.attributes && a.results == b.results;
}

std::uint64_t hash_computation(const Node& node) {
  std::uint64_t hash = mix(hash_of(node.attributes), static_cast<std::uint64_t>(node.primitive));
  hash = mix(hash, static_cast<std::uint64_t>(node.type.dtype));
  for (const NodeId operand : node.operands) hash = mix(hash, operand);
  for (const Size& size : node.type.shape) hash = mix(hash, size.hash());
  return hash;
}

void for_each_size(const Node& node, const std::function<void(const Size&)>& visit) {
  for (const Size& size : node.type.shape) visit(size);
  for (const Type& result : node.results) std::ranges::for_each(result.shape, visit);
  for_each_size(node.attributes, visit);
}

void change_sizes(Node& node, const std::function<Size(const Size&)>& change) {
  for (Size& size : node.type.shape) size = change(size);
  for (Type& result : node.results) {
    for (Size& size : result.shape) size = change(size);
  }
  change_sizes(node.attributes, change);
}

void for_each_size(const Graph& graph, const std::function<void(const Size&)>& visit) {
  for (const Node& node : graph.nodes) for_each_size(node, visit);
  for (const Input& input : graph.inputs) std::ranges::for_each(input.strides, visit);
  for (const Output& output : graph.outputs) std::ranges::for_each(output.strides, visit);
  for (const SizeCondition& condition : graph.conditions) visit(condition.holds);
}

void change_sizes(Graph& graph, const std::function<Size(const Size&)>& change) {
  const auto change_all = [&](Shape& sizes) {
    std::ranges::transform(sizes, sizes.begin(), change);
  };
  for (Node& node : graph.nodes) change_sizes(node, change);
  for (Input& input : graph.inputs) change_all(input.strides);
  for (Output& output : graph.outputs) change_all(output.strides);
  for (SizeCondition& condition : graph.conditions) condition.holds = change(condition.holds);
}

Graph number_found_sizes(Graph graph) {
  if (graph.found_count == 0) return graph;
  const int shift = graph.parameter_count - Size::kFirstFound;
  const Replacement renumber = [&](const Atom& symbol) -> std::optional<Size> {
    if (symbol.kind != Atom::Kind::Parameter || symbol.id < Size::kFirstFound) return std::nullopt;
    return Size::parameter(symbol.id + shift, symbol.range, symbol.hint);
  };
  change_sizes(graph, [&](const Size& size) { return substitute(size, renumber); });
  graph.parameter_count += std::exchange(graph.found_count, 0);
  return graph;
}

std::string types_of(const Node& node) {
  if (!node.has_several_results()) return to_string(node.type);
  return text("({})", join(node.results, [](const Type& type) { return to_string(type); }));
}

std::string to_string(const Type& type) {
  return text("{}{}", name_of(type.dtype), to_string(type.shape));
}

}  // namespace firesteel
