#include "passes/autodiff/differentiate.h"

#include <algorithm>
#include <utility>

#include "ir/graph/shaping.h"
#include "passes/autodiff/partition.h"
#include "passes/autodiff/pull_back.h"
#include "passes/rewrite/expand.h"
#include "passes/rewrite/rebuild.h"
#include "passes/rewrite/simplify.h"
#include "support/text.h"

namespace firesteel::autodiff {
namespace {

template <typename Ends>
std::vector<Value> values_at(Graph& graph, const Ends& ends, const std::vector<int>& positions,
                             std::string_view kind) {
  std::vector<Value> values;
  std::vector<bool> seen(ends.size());
  for (const int position : positions) {
    if (position < 0 || position >= std::ssize(ends)) {
      fail(ErrorKind::Invalid, "there is no {} {} to differentiate: the graph has {}", kind,
           position, ends.size());
    }
    if (seen[position]) fail(ErrorKind::Invalid, "{} {} is wanted twice", kind, position);
    seen[position] = true;
    const Value value = values.emplace_back(Value{&graph, ends[position].node});
    if (!is_float(value.dtype())) {
      fail(ErrorKind::Invalid, "only floats have gradients, but {} {} is {}", kind, position,
           to_string(value.node().type));
    }
  }
  return values;
}

// The input's own strides if they leave no gaps, as PyTorch wants them for a parameter's gradient.
Shape gradient_strides(const Graph& graph, int position) {
  const Input& own = graph.inputs[position];
  const Shape& shape = graph.nodes[own.node].type.shape;
  Axes order = shaping::axis_range(0, static_cast<int>(shape.size()));
  std::ranges::stable_sort(order, {}, [&](int axis) { return own.strides[axis].hint(); });
  Size covered = 1;
  for (const int axis : order) {
    if (shape[axis] != 1 && own.strides[axis] != covered) return contiguous_strides(shape);
    covered = covered * shape[axis];
  }
  return own.strides;
}

// Adds the upstreams to the inputs and the gradients to the outputs, and says whose those are.
std::vector<int> append_gradients(Graph& graph, const Wanted& wanted) {
  const std::vector<Value> variables = values_at(graph, graph.inputs, wanted.inputs, "input");
  std::vector<Seed> seeds;
  graph.current_source = 0;
  for (const Value result : values_at(graph, graph.outputs, wanted.outputs, "output")) {
    const Shape strides = graph.outputs[wanted.outputs[seeds.size()]].strides;
    seeds.push_back({result, input(graph, result.node().type, strides)});
  }
  const std::vector<std::optional<Value>> gradients = pull_back(seeds, variables);
  std::vector<int> owners;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i]) continue;
    owners.push_back(wanted.inputs[i]);
    output(*gradients[i], gradient_strides(graph, owners.back()));
  }
  return owners;
}

// Drops the inputs that are not `kept`, which nothing may read, and all dead nodes.
Graph with_inputs(Graph graph, const std::vector<bool>& kept) {
  const std::vector<Input> all = std::exchange(graph.inputs, {});
  for (std::size_t position = 0; position < all.size(); ++position) {
    if (!kept[position]) continue;
    graph.nodes[all[position].node].attributes = InputAttributes{std::ssize(graph.inputs)};
    graph.inputs.push_back({all[position].node, all[position].strides});
  }
  return rewrite::remove_dead_nodes(std::move(graph));
}

// Gradients are linear in the upstreams, so what depends on absent ones alone is zero.
std::vector<bool> find_zeros(const Graph& graph, const std::vector<bool>& present) {
  enum Dependence : std::uint8_t { None, OnAbsent, OnPresent };
  std::vector<Dependence> dependences(graph.nodes.size(), None);
  const std::span upstreams = std::span(graph.inputs).last(present.size());
  for (std::size_t i = 0; i < present.size(); ++i)
    dependences[upstreams[i].node] = present[i] ? OnPresent : OnAbsent;
  std::vector<bool> zeros;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const NodeId operand : graph.nodes[id].operands) {
      dependences[id] = std::max(dependences[id], dependences[operand]);
    }
    zeros.push_back(dependences[id] == OnAbsent);
  }
  return zeros;
}

}  // namespace

Passes differentiate(const Graph& graph, const Wanted& wanted, const CostModel& costs) {
  Joint joint{graph, static_cast<int>(graph.inputs.size()), static_cast<int>(graph.outputs.size())};
  std::vector<int> owners = append_gradients(joint.graph, wanted);
  // The cut may run through a softmax or a norm, whose statistics both passes then share.
  joint.graph = rewrite::simplify(rewrite::expand_composites(joint.graph));
  Passes passes = partition(joint, costs);
  passes.backward.inputs = std::move(owners);
  return passes;
}

Gradients gradient_graph(const Graph& graph, const Wanted& wanted) {
  Gradients gradients{graph};
  Graph& joint = gradients.graph;
  gradients.inputs = append_gradients(joint, wanted);
  joint.outputs.erase(joint.outputs.begin(), joint.outputs.begin() + std::ssize(graph.outputs));
  joint.updates.clear();
  joint.checks.clear();
  joint = rewrite::remove_dead_nodes(std::move(joint));

  const std::vector<int> uses = rewrite::count_uses(joint);
  std::vector<bool> kept(joint.inputs.size(), true);
  for (int position = 0; position < std::ssize(graph.inputs); ++position) {
    kept[position] = uses[joint.inputs[position].node] > 0;
    if (kept[position]) gradients.reads.push_back(position);
  }
  joint = with_inputs(std::move(joint), kept);
  return gradients;
}

Gradients with_upstreams(const Gradients& gradients, const std::vector<bool>& present) {
  if (present.size() + gradients.reads.size() > gradients.graph.inputs.size()) {
    fail(ErrorKind::Invalid, "there are fewer than {} upstreams", present.size());
  }
  const std::vector<bool> zeros = find_zeros(gradients.graph, present);
  Gradients fewer{gradients.graph, gradients.reads};
  Graph& graph = fewer.graph;
  graph.outputs.clear();
  for (std::size_t i = 0; i < gradients.inputs.size(); ++i) {
    if (zeros[gradients.graph.outputs[i].node]) continue;
    graph.outputs.push_back(gradients.graph.outputs[i]);
    fewer.inputs.push_back(gradients.inputs[i]);
  }
  std::vector<bool> kept(graph.inputs.size() - present.size(), true);
  kept.insert(kept.end(), present.begin(), present.end());
  for (NodeId id = 0; id < std::ssize(zeros); ++id) {
    // Adding this zero, unlike the other, changes nothing and is simplified away.
    if (zeros[id])
      graph.nodes[id] = {Primitive::Constant, {}, graph.nodes[id].type, ConstantAttributes{-0.0}};
  }
  graph = with_inputs(std::move(graph), kept);
  return fewer;
}

Graph value_and_gradients(const Graph& graph, const Wanted& wanted) {
  Graph joint = graph;
  joint.current_source = 0;
  const std::vector<Value> variables = values_at(joint, joint.inputs, wanted.inputs, "input");
  const std::vector<Value> results = values_at(joint, joint.outputs, wanted.outputs, "output");
  if (results.size() != 1) {
    fail(ErrorKind::Invalid, "a gradient is that of one output, not of {}", results.size());
  }
  const Type type = results[0].node().type;
  if (product(type.shape) != 1) {
    fail(ErrorKind::Invalid, "a gradient is that of an output with one element, not of {}",
         to_string(type));
  }
  const Seed seed{results[0], constant(joint, type, 1.0)};
  const std::vector<std::optional<Value>> gradients = pull_back({&seed, 1}, variables);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    output(gradients[i] ? *gradients[i] : constant(joint, variables[i].node().type, 0.0),
           gradient_strides(joint, wanted.inputs[i]));
  }
  return rewrite::remove_dead_nodes(std::move(joint));
}

}  // namespace firesteel::autodiff
