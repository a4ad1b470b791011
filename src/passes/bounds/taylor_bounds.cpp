#include "passes/bounds/taylor_bounds.h"

#include <algorithm>
#include <cmath>

#include "ir/graph/shaping.h"
#include "passes/bounds/rules.h"
#include "passes/rewrite/rebuild.h"
#include "passes/rewrite/simplify.h"
#include "support/text.h"

namespace firesteel::bounds {
namespace {

using namespace shaping;

Graph write_out_attention(const Graph& graph) {
  return rewrite::rebuild(
      graph, [&](Graph&, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
        if (graph.nodes[id].primitive != Primitive::Attention) return std::nullopt;
        const auto& attention = graph.nodes[id].get<AttentionAttributes>();
        if (attention.blocks || attention.has_mask) return std::nullopt;
        const int last = operands[0].rank() - 1;
        Value scores =
            matmul(operands[0], transpose(operands[1], last - 1, last)) * attention.scale;
        if (attention.has_bias) scores = scores + operands[3];
        if (attention.causality != Causality::None) {
          scores =
              where(positions(scores, last) <= positions(scores, last - 1), scores, -kInfinity);
        }
        return matmul(softmax(scores, last), operands[2]);
      });
}

void check_request(const Graph& function, const Request& request) {
  const std::int64_t count = product(function.nodes[function.inputs[0].node].type.shape).constant();
  const double monomials = std::pow(count, std::max(request.degree, 1));
  for (const Node& node : function.nodes) {
    if (is_control(node.primitive)) refuse(function, node);
    const bool is_data = node.operands.empty() || facts(node.primitive).family == Family::View;
    if (is_data && &node != &function.nodes[function.inputs[0].node]) continue;
    if (monomials * static_cast<double>(product(node.type.shape).constant()) > kMostElements) {
      fail(ErrorKind::Invalid,
           "with {} variables at degree {}, a tensor of shape {} has over {} coefficients: bound "
           "the function along a line, or lower the degree",
           count, request.degree, to_string(node.type.shape), kMostElements);
    }
  }
}

}  // namespace

Graph taylor_bounds(const Graph& function, const Request& request) {
  Graph graph = function;
  graph.updates.clear();
  graph.checks.clear();
  const Graph simple = rewrite::simplify(write_out_attention(graph));
  check_request(simple, request);

  graph = simple;
  graph.outputs.clear();
  const Value centre = flatten({&graph, graph.inputs[0].node});
  const Value low = input(graph, {DType::Float64, centre.shape()});
  const Value high = input(graph, {DType::Float64, centre.shape()});
  const Interval region{enclose(low).low, enclose(high).high};
  for (const Interval own : enclose_output(simple, graph, request, region)) {
    const Interval coefficient = without_nan(own);
    for (const Value end : {coefficient.low, coefficient.high})
      output(merge_axes(end, 1, end.rank()));
  }
  return rewrite::remove_dead_nodes(std::move(graph));
}

Graph evaluate_bounds(std::int64_t variables, std::int64_t outputs, int degree) {
  Graph graph{.parameter_count = 1};
  const Size count = Size::parameter(0, {1, std::int64_t{1} << 40}, 256);
  const Value points = input(graph, {DType::Float64, {variables, count}});
  const Value centre = input(graph, {DType::Float64, {variables}});
  const Interval offsets = enclose(points) - enclose(unsqueeze(centre, 1));
  std::vector<Interval> coefficients;
  for (int k = 0; k <= degree; ++k) {
    const Type type{DType::Float64, {product(Shape(k, variables)), outputs}};
    const Value low = input(graph, type);
    coefficients.push_back(map({low, input(graph, type)}, [&](Value end) {
      return broadcast(unsqueeze(end, 1), {type.shape[0], count, outputs});
    }));
  }
  Interval values;
  for (int k = degree; k >= 0; --k) values = coefficients[k] + times_offsets(values, offsets);
  values = without_nan(values);
  for (const Value end : {values.low, values.high}) output(squeeze(end, {0}));
  return graph;
}

}  // namespace firesteel::bounds
