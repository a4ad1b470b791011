#include "passes/autodiff/differentiate.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/graph/shaping.h"
#include "passes/autodiff/adjoints.h"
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

std::optional<Value> lookup_in(Value table) {
  Graph& graph = *table.graph;
  const auto found = std::ranges::find_if(graph.nodes, [&](const Node& node) {
    return node.primitive == Primitive::Gather && node.operands[0] == table.id;
  });
  if (found == graph.nodes.end()) return std::nullopt;
  return Value{&graph, static_cast<NodeId>(found - graph.nodes.begin())};
}

void output_rows(Value lookup, Value gradient) {
  const int last = lookup.rank() - 1;
  const Shape leading = shaping::sub_shape(lookup.shape(), 0, last);
  Shape with_one_column = leading;
  with_one_column.emplace_back(1);
  Value rows{lookup.graph, lookup.node().operands[1]};
  while (rows.node().primitive == Primitive::Broadcast) rows.id = rows.node().operands[0];
  output(reshape(broadcast(rows, with_one_column), {1, product(leading)}));
  output(reshape(gradient, {product(leading), lookup.size(last)}));
}

// Adds the upstreams and gates to the inputs and the gradients to the outputs, and says whose those
// are.
std::vector<int> append_gradients(Graph& graph, const Wanted& wanted) {
  std::vector<Value> variables = values_at(graph, graph.inputs, wanted.inputs, "input");
  std::vector<int> positions = wanted.inputs;
  const auto input_count = static_cast<int>(graph.inputs.size());
  std::vector<bool> is_lookup(variables.size() + wanted.taps.size());
  for (std::size_t i = 0; i < variables.size(); ++i) {
    if (std::ranges::count(wanted.tables, positions[i]) == 0) continue;
    const std::optional<Value> lookup = lookup_in(variables[i]);
    is_lookup[i] = lookup.has_value();
    variables[i] = lookup.value_or(variables[i]);
  }
  std::vector<Seed> seeds;
  graph.current_source = 0;
  for (const Value result : values_at(graph, graph.outputs, wanted.outputs, "output")) {
    const Shape strides = graph.outputs[wanted.outputs[seeds.size()]].strides;
    seeds.push_back({result, input(graph, result.node().type, strides)});
  }
  std::vector<Gate> gates;
  for (const NodeId tap : wanted.taps) {
    positions.push_back(input_count + static_cast<int>(gates.size()));
    variables.push_back({&graph, tap});
    gates.push_back({variables.back(), input(graph, {DType::Bool, {}})});
  }
  const std::vector<std::optional<Value>> gradients = pull_back(seeds, variables, gates);
  std::vector<int> owners;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i]) continue;
    owners.push_back(positions[i]);
    if (is_lookup[i]) {
      owners.push_back(positions[i]);
      output_rows(variables[i], *gradients[i]);
      continue;
    }
    const bool is_tap = positions[i] >= input_count;
    output(*gradients[i], is_tap ? contiguous_strides(variables[i].shape())
                                 : gradient_strides(graph, positions[i]));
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

// For each input and tap, whether a present upstream leads to it. The gradients cannot tell: that
// of floor is a zero which depends on nothing.
std::vector<bool> find_reached(const Graph& graph, const Wanted& wanted, const Request& request) {
  std::vector<bool> reached(graph.nodes.size());
  std::vector<bool> stops(graph.nodes.size());
  for (std::size_t i = 0; i < wanted.outputs.size(); ++i) {
    if (request.present[i]) reached[graph.outputs[wanted.outputs[i]].node] = true;
  }
  for (std::size_t i = 0; i < wanted.taps.size(); ++i) stops[wanted.taps[i]] = request.diverted[i];
  for (auto id = std::ssize(graph.nodes) - 1; id >= 0; --id) {
    const Node& node = graph.nodes[id];
    if (!reached[id] || stops[id] || !is_float(node.type.dtype)) continue;
    for (int i = 0; i < std::ssize(node.operands); ++i) {
      if (passes_gradient(node.primitive, i)) reached[node.operands[i]] = true;
    }
  }
  std::vector<bool> owners;
  for (const Input& own : graph.inputs) owners.push_back(reached[own.node]);
  for (const NodeId tap : wanted.taps) owners.push_back(reached[tap]);
  return owners;
}

// Makes the sizes that `forward` finds, outside its subgraphs, parameters that `gradients` is
// given.
void take_found_sizes(Graph& gradients, const Graph& forward) {
  std::set<int> found;
  for (const NodeId id : forward.checks) {
    const auto* const own = std::get_if<FindSizesAttributes>(&forward.nodes[id].attributes);
    for (const Size& size : own != nullptr ? own->sizes : Shape{}) found.insert(size.as_atom()->id);
  }
  if (found.empty()) return;
  const Replacement as_given = [&](const Atom& symbol) -> std::optional<Size> {
    if (symbol.kind != Atom::Kind::Parameter || !found.contains(symbol.id)) return std::nullopt;
    return Size::parameter(forward.parameter_count + symbol.id - Size::kFirstFound, symbol.range,
                           symbol.hint);
  };
  change_sizes(gradients, [&](const Size& size) { return substitute(size, as_given); });
  gradients.parameter_count = forward.parameter_count + forward.found_count;
}

void make_constant(Node& node, Number number) {
  node = {Primitive::Constant, {}, node.type, ConstantAttributes{number}};
}

}  // namespace

Passes differentiate(const Graph& graph, const Wanted& wanted, const CostModel& costs) {
  Joint joint{graph, static_cast<int>(graph.inputs.size()), static_cast<int>(graph.outputs.size()),
              wanted.checkpoints};
  std::vector<int> owners = append_gradients(joint.graph, wanted);
  // The cut may run through a softmax or a norm, whose statistics both passes then share.
  joint.graph = rewrite::simplify(rewrite::expand_composites(joint.graph));
  Passes passes = partition(joint, costs);
  take_found_sizes(passes.backward.graph, passes.forward);
  passes.backward.inputs = std::move(owners);
  return passes;
}

Gradients gradient_graph(const Graph& graph, const Wanted& wanted, const std::vector<int>& given) {
  Gradients gradients{graph};
  Graph& joint = gradients.graph;
  gradients.inputs = append_gradients(joint, wanted);
  joint.outputs.erase(joint.outputs.begin(), joint.outputs.begin() + std::ssize(graph.outputs));
  joint.updates.clear();
  joint.checks.erase(joint.checks.begin(), joint.checks.begin() + std::ssize(graph.checks));
  joint.conditions.erase(joint.conditions.begin(),
                         joint.conditions.begin() + std::ssize(graph.conditions));
  const auto input_count = static_cast<int>(graph.inputs.size());
  std::vector<int> positions = shaping::axis_range(0, input_count);
  for (const int tap : given) {
    const NodeId id = wanted.taps.at(tap);
    Node& node = joint.nodes[id];
    node = {Primitive::Input, {}, node.type, InputAttributes{std::ssize(positions)}};
    joint.inputs.insert(joint.inputs.begin() + std::ssize(positions),
                        {id, contiguous_strides(node.type.shape)});
    positions.push_back(input_count + tap);
  }
  joint = rewrite::remove_dead_nodes(std::move(joint));

  const std::vector<int> uses = rewrite::count_uses(joint);
  std::vector<bool> kept(joint.inputs.size(), true);
  for (std::size_t i = 0; i < positions.size(); ++i) {
    kept[i] = uses[joint.inputs[i].node] > 0;
    if (kept[i]) gradients.reads.push_back(positions[i]);
  }
  joint = with_inputs(std::move(joint), kept);
  take_found_sizes(joint, graph);
  return gradients;
}

Gradients for_request(const Graph& graph, const Wanted& wanted, Gradients gradients,
                      const Request& request) {
  if (request.present.size() != wanted.outputs.size() ||
      request.diverted.size() != wanted.taps.size()) {
    fail(ErrorKind::Invalid, "a request needs a flag for each of {} upstreams and {} taps",
         wanted.outputs.size(), wanted.taps.size());
  }
  Graph& backward = gradients.graph;
  for (auto tap = std::ssize(wanted.taps) - 1; tap >= 0; --tap) {
    make_constant(backward.nodes[backward.inputs.back().node],
                  std::int64_t{request.diverted[tap] ? 0 : 1});
    backward.inputs.pop_back();
  }

  const std::vector<bool> reached = find_reached(graph, wanted, request);
  const std::vector<Output> offered = std::exchange(backward.outputs, {});
  const std::vector<int> owners = std::exchange(gradients.inputs, {});
  for (std::size_t i = 0; i < owners.size(); ++i) {
    const auto tap = owners[i] - std::ssize(graph.inputs);
    const bool is_asked_for =
        request.taps.empty() ? tap < 0 : std::ranges::count(request.taps, tap) > 0;
    if (!is_asked_for || !reached[owners[i]]) continue;
    backward.outputs.push_back(offered[i]);
    gradients.inputs.push_back(owners[i]);
  }

  const std::vector<bool> zeros = find_zeros(backward, request.present);
  for (NodeId id = 0; id < std::ssize(zeros); ++id) {
    // Adding this zero, unlike the other, changes nothing and is simplified away.
    if (zeros[id]) make_constant(backward.nodes[id], -0.0);
  }
  std::vector<bool> kept(backward.inputs.size() - request.present.size(), true);
  kept.insert(kept.end(), request.present.begin(), request.present.end());
  backward = with_inputs(std::move(backward), kept);
  return gradients;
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
