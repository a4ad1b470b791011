#include "passes/autodiff/pull_back.h"

#include <algorithm>
#include <map>

#include "passes/autodiff/control_rules.h"
#include "passes/autodiff/routine_rules.h"
#include "support/text.h"

namespace firesteel::autodiff {
namespace {

void apply_rule(const Step& step) {
  switch (facts(step.primitive).family) {
    case Family::Source: return;
    case Family::Elementwise: return elementwise_rule(step);
    case Family::View: return view_rule(step);
    case Family::Other: break;
  }
  switch (step.primitive) {
    case Primitive::Insert: return insert_rule(step);
    case Primitive::Concatenate: return concatenate_rule(step);
    case Primitive::Gather: return gather_rule(step);
    case Primitive::Scatter: return scatter_rule(step);
    case Primitive::Reduce: return reduce_rule(step);
    case Primitive::Scan: return scan_rule(step);
    case Primitive::MatMul: return matmul_rule(step);
    case Primitive::Convolution: return convolution_rule(step);
    case Primitive::Attention: return attention_rule(step);
    case Primitive::Softmax: return softmax_rule(step);
    case Primitive::LogSoftmax: return log_softmax_rule(step);
    case Primitive::Normalize: return normalize_rule(step);
    default: fail(ErrorKind::Internal, "{} has no gradient rule", facts(step.primitive).name);
  }
}

void require_float(Value x, std::string_view role) {
  if (is_float(x.dtype())) return;
  fail(ErrorKind::Invalid, "only floats have gradients, but {} is {}", role,
       to_string(x.node().type));
}

}  // namespace

std::vector<std::optional<Value>> pull_back(std::span<const Seed> seeds,
                                            std::span<const Value> variables,
                                            std::span<const Gate> gates) {
  if (variables.empty()) return {};
  Graph& graph = *variables[0].graph;
  const auto last = static_cast<NodeId>(graph.nodes.size()) - 1;
  for (const Value variable : variables) require_float(variable, "a variable");
  Adjoints adjoints(variables, last);
  for (const auto& [result, upstream] : seeds) {
    require_float(result, "a result");
    adjoints.add(result, cast(upstream, compute_type(result.dtype())));
  }

  // By node with several results: what its Result nodes have received.
  std::map<NodeId, std::vector<std::optional<Value>>> of_results;
  const int own_source = graph.current_source;
  const auto check_count = std::ssize(graph.checks);
  for (NodeId id = last; id >= adjoints.first(); --id) {
    const Value result{&graph, id};
    if (!adjoints.wants(result)) continue;
    graph.current_source = result.node().source;
    std::optional<Value> upstream = adjoints.total(result);
    if (upstream && adjoints.is_variable(result)) {
      const auto gate = std::ranges::find(gates, result, &Gate::variable);
      if (gate != gates.end()) upstream = where(gate->is_open, *upstream, 0);
    }
    if (!upstream && !of_results.contains(id)) continue;
    const Node& node = result.node();
    if (node.primitive == Primitive::Result) {
      auto& received = of_results[node.operands[0]];
      received.resize(graph.nodes[node.operands[0]].results.size());
      std::optional<Value>& total = received[node.get<ResultAttributes>().position];
      total = total ? *total + *upstream : upstream;
      continue;
    }
    Step step{adjoints, node.primitive, node.attributes, {}, result, upstream.value_or(Value{})};
    for (const NodeId operand : node.operands) step.operands.push_back({&graph, operand});
    if (node.primitive == Primitive::AttentionGradient) {
      attention_gradient_rule(step, of_results[id]);
    } else if (node.primitive == Primitive::Branch) {
      branch_rule(step, of_results[id]);
    } else if (node.primitive == Primitive::Loop) {
      loop_rule(step, of_results[id]);
    } else if (node.has_several_results()) {
      routine_rule(step, of_results[id]);
    } else {
      apply_rule(step);
    }
  }
  graph.current_source = own_source;
  // What a rule adds is computed only if a gradient needs it, but a size must be found.
  const auto finds_nothing = [&](NodeId id) {
    return graph.nodes[id].primitive != Primitive::FindSizes;
  };
  graph.checks.erase(
      std::remove_if(graph.checks.begin() + check_count, graph.checks.end(), finds_nothing),
      graph.checks.end());

  std::vector<std::optional<Value>> gradients;
  for (const Value variable : variables) {
    const std::optional<Value> total = adjoints.total(variable);
    gradients.push_back(total ? std::optional(cast(*total, variable.dtype())) : std::nullopt);
  }
  return gradients;
}

}  // namespace firesteel::autodiff
