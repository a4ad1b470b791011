#include "passes/rewrite/flatten_control.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/graph/control.h"
#include "ir/graph/shaping.h"
#include "passes/rewrite/rebuild.h"

namespace firesteel::rewrite {
namespace {

using Values = std::vector<Value>;

constexpr std::int64_t kFewRounds = 2;
// More copies of a body would take minutes to compile.
constexpr std::int64_t kMostNodes = std::int64_t{1} << 20;

// An index that only carries an axis over cannot fault, and must stay recognisable to be cheap.
bool is_iota(Value index) {
  while (facts(index.node().primitive).family == Family::View) index = operand_of(index, 0);
  return index.node().primitive == Primitive::Iota;
}

// Takes one more input, and raises no fault where that is false.
Graph silenced(const Graph& arm) {
  Graph guarded = arm;
  guarded.nodes.insert(
      guarded.nodes.begin(),
      {Primitive::Input, {}, {DType::Bool, {}}, InputAttributes{std::ssize(arm.inputs)}});
  for (Node& node : guarded.nodes) std::ranges::for_each(node.operands, [](NodeId& id) { ++id; });
  for (Input& input : guarded.inputs) ++input.node;
  for (Output& output : guarded.outputs) ++output.node;
  for (NodeId& check : guarded.checks) ++check;
  guarded.inputs.push_back({0});
  return rebuild(guarded, [&](Graph& fresh, NodeId id, std::span<const Value> operands) {
    const Value taken{&fresh, 0};
    const Node& node = guarded.nodes[id];
    Values own(operands.begin(), operands.end());
    if (node.primitive == Primitive::Check) {
      own[1] = own[1] | ~taken;
    } else if (node.primitive == Primitive::Divide || node.primitive == Primitive::Remainder) {
      if (is_integer(node.type.dtype)) own[1] = where(taken, own[1], 1);
    } else if (node.primitive == Primitive::Gather || node.primitive == Primitive::Scatter) {
      for (Value& index : std::span(own).subspan(node.primitive == Primitive::Gather ? 1 : 2)) {
        if (!is_iota(index)) index = where(taken, index, 0);
      }
    } else {
      return std::optional<Value>();
    }
    return std::optional(add_node(fresh, node.primitive, own, node.type, node.attributes));
  });
}

Values select_arms(const BranchAttributes& branch, std::span<const Value> operands) {
  const Value predicate = operands[0];
  const auto run = [&](const Graph& arm, std::span<const Value> inputs, Value taken) {
    Values own(inputs.begin(), inputs.end());
    own.push_back(taken);
    return inline_graph(*predicate.graph, silenced(arm), own);
  };
  Values results =
      run(*branch.if_true, operands.subspan(1, branch.if_true->inputs.size()), predicate);
  const Values others =
      run(*branch.if_false, operands.last(branch.if_false->inputs.size()), ~predicate);
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = where(predicate, results[i], others[i]);
  return results;
}

Values unroll(Graph& graph, const LoopAttributes& loop, Values operands) {
  const std::size_t carried = loop.body->updates.size();
  std::vector<Values> stacks(loop.body->outputs.size());
  for (std::int64_t round = 0; round < loop.count.constant(); ++round) {
    const Replacement as_number = [&](const Atom& symbol) {
      return symbol.is_symbol() && symbol.id == loop.round.as_atom()->id
                 ? std::optional(Size(round))
                 : std::nullopt;
    };
    Graph body = *loop.body;
    change_sizes(body, [&](const Size& size) { return substitute(size, as_number); });
    std::erase_if(body.conditions, [](const SizeCondition& own) { return own.holds == 1; });
    const Values results = inline_graph(graph, body, operands);
    std::copy_n(results.begin(), carried, operands.begin());
    for (std::size_t i = 0; i < stacks.size(); ++i)
      stacks[i].push_back(shaping::unsqueeze(results[carried + i], 0));
  }
  operands.resize(carried);
  for (const Values& stack : stacks) operands.push_back(concatenate(stack, 0));
  return operands;
}

// Copies would share the sizes that it finds, and an idle arm must not have effects.
bool is_straight(const Subgraph& inner) {
  return std::ranges::none_of(inner->nodes,
                              [](const Node& node) { return is_control(node.primitive); });
}

bool can_be_flattened(const Node& node, bool wherever_possible) {
  if (const auto* loop = std::get_if<LoopAttributes>(&node.attributes)) {
    const std::int64_t most =
        wherever_possible ? kMostNodes / (std::ssize(loop->body->nodes) + 1) : kFewRounds;
    const bool is_counted = loop->count.is_constant() && !loop->is_conditional;
    return is_counted && loop->count.constant() > 0 && loop->count.constant() <= most &&
           is_straight(loop->body);
  }
  const auto is_harmless = [](const Subgraph& arm) {
    return is_straight(arm) && arm->conditions.empty();
  };
  return wherever_possible && node.primitive == Primitive::Branch &&
         std::ranges::all_of(subgraphs_in(node.attributes), is_harmless);
}

}  // namespace

Graph flatten_control(Graph graph, bool wherever_possible) {
  bool has_any = false;
  for (Node& node : graph.nodes) {
    if (!is_control(node.primitive)) continue;
    change_subgraphs(node.attributes,
                     [&](const Graph& inner) { return flatten_control(inner, wherever_possible); });
    has_any = has_any || can_be_flattened(node, wherever_possible);
  }
  if (!has_any) return graph;

  std::map<NodeId, Values> flattened;
  return rebuild(
      graph, [&](Graph& fresh, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
        const Node& node = graph.nodes[id];
        if (node.primitive == Primitive::Result && flattened.contains(node.operands[0])) {
          return flattened[node.operands[0]].at(node.get<ResultAttributes>().position);
        }
        if (!can_be_flattened(node, wherever_possible)) return std::nullopt;
        flattened[id] =
            node.primitive == Primitive::Loop
                ? unroll(fresh, node.get<LoopAttributes>(), {operands.begin(), operands.end()})
                : select_arms(node.get<BranchAttributes>(), operands);
        return constant(fresh, {DType::Bool, {}}, std::int64_t{1});
      });
}

}  // namespace firesteel::rewrite
