#include "passes/rewrite/store_rounded.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "passes/rewrite/quantize.h"
#include "passes/rewrite/rebuild.h"
#include "passes/rewrite/simplify.h"
#include "passes/rewrite/split_frozen.h"
#include "support/text.h"

namespace firesteel::rewrite {
namespace {

std::int64_t bytes_of(const Type& type) {
  return product(type.shape).constant() * byte_size(type.dtype);
}

// The positions of the inputs that `roots` depend on, other than by way of the `cuts`.
std::set<int> inputs_under(const Graph& graph, std::vector<NodeId> roots,
                           std::span<const NodeId> cuts = {}) {
  std::set<int> inputs;
  std::set<NodeId> seen(cuts.begin(), cuts.end());
  while (!roots.empty()) {
    const NodeId id = roots.back();
    roots.pop_back();
    if (!seen.insert(id).second) continue;
    const Node& node = graph.nodes[id];
    if (node.primitive == Primitive::Input) {
      inputs.insert(static_cast<int>(node.get<InputAttributes>().position));
    }
    roots.insert(roots.end(), node.operands.begin(), node.operands.end());
  }
  return inputs;
}

// Of the largest input that storing `parts` would free, if they are worth storing.
std::optional<int> source_to_replace(const Graph& graph, std::span<const NodeId> parts,
                                     const std::set<int>& needed) {
  const auto bytes_of_input = [&](int i) {
    return bytes_of(graph.nodes[graph.inputs[i].node].type);
  };
  std::vector<int> freed;
  std::ranges::set_difference(inputs_under(graph, {parts.begin(), parts.end()}), needed,
                              std::back_inserter(freed));
  std::int64_t saved = 0;
  for (const int input : freed) saved += bytes_of_input(input);
  for (const NodeId part : parts) saved -= bytes_of(graph.nodes[part].type);
  if (saved < 0) return std::nullopt;
  return *std::ranges::max_element(freed, {}, bytes_of_input);
}

Graph with_first_inputs(Graph graph, std::span<const NodeId> cuts) {
  std::vector<Input> first;
  for (const NodeId id : cuts) {
    Node& node = graph.nodes[id];
    node = {Primitive::Input, {}, node.type, InputAttributes{}, node.source};
    first.push_back({id, contiguous_strides(node.type.shape), true});
  }
  graph.inputs.insert(graph.inputs.begin(), first.begin(), first.end());
  for (std::int64_t position = 0; position < std::ssize(graph.inputs); ++position) {
    graph.nodes[graph.inputs[position].node].attributes = InputAttributes{position};
  }
  for (Update& update : graph.updates) update.input += static_cast<int>(cuts.size());
  return remove_dead_nodes(std::move(graph));
}

}  // namespace

Graph quantize_for_storage(const Graph& graph, const Dot& of_bytes, const Dot& of_nibbles,
                           StoredWeights& stored) {
  std::vector<PartNames> rounded;
  Graph quantized = quantize_marked(graph, of_bytes, of_nibbles, &rounded, stored.rounds_tables);
  std::vector<NodeId> all_parts;
  for (const Output& output : std::span(quantized.outputs).subspan(graph.outputs.size())) {
    all_parts.push_back(output.node);
  }
  quantized.outputs.resize(graph.outputs.size());

  stored = {stored.rounds_tables};
  const std::set<int> needed = inputs_under(quantized, quantized.roots(), all_parts);
  std::vector<NodeId> cuts;
  std::map<int, int> uses;
  std::span<const NodeId> rest = all_parts;
  for (const PartNames& names : rounded) {
    const std::span<const NodeId> parts = rest.first(names.size());
    rest = rest.subspan(names.size());
    const std::optional<int> source = source_to_replace(quantized, parts, needed);
    if (!source) continue;
    const int use = uses[*source]++;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const std::string suffix = use == 0 ? text(".{}", names[i]) : text(".{}.{}", use, names[i]);
      stored.parts.push_back({*source, suffix, quantized.nodes[parts[i]].type});
      cuts.push_back(parts[i]);
    }
  }
  std::ranges::set_difference(inputs_under(quantized, cuts),
                              inputs_under(quantized, quantized.roots(), cuts),
                              std::back_inserter(stored.replaced));
  stored.rounding = simplify(graph_of_frozen(quantized, cuts));
  return with_first_inputs(std::move(quantized), cuts);
}

}  // namespace firesteel::rewrite
