#include "rewrite/expand.h"

#include <limits>

#include "rewrite/rebuild.h"

namespace firesteel::rewrite {
namespace {

Value expand_normalize(Value x, Value epsilon, const Axes& axes) {
  const auto [centre, variance] = moments(x, axes);
  const Value scale = 1 / sqrt(variance + epsilon);
  if (axes.size() < 2 || axes[0] == 0) return (x - centre) * scale;
  // A group norm's are stored for each channel, so that a loop over channels reads them
  // contiguously.
  Shape per_channel = centre.shape();
  per_channel[axes[0]] = x.size(axes[0]);
  return (x - materialize(broadcast(centre, per_channel))) *
         materialize(broadcast(scale, per_channel));
}

Value expand_softmax(Value x, const Axes& axes) {
  const Value weights = exp(x - reduce(x, Primitive::Maximum, axes));
  return weights * (1 / sum(weights, axes));
}

Value expand_log_softmax(Value x, const Axes& axes) {
  const Value shifted = x - reduce(x, Primitive::Maximum, axes);
  return shifted - log(sum(exp(shifted), axes));
}

}  // namespace

Graph expand_composites(const Graph& graph) {
  return rebuild(graph,
                 [&](Graph&, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
                   const Axes& axes = graph.nodes[id].attributes.axes;
                   switch (graph.nodes[id].primitive) {
                     case Primitive::Softmax: return expand_softmax(operands[0], axes);
                     case Primitive::LogSoftmax: return expand_log_softmax(operands[0], axes);
                     case Primitive::Normalize:
                       return expand_normalize(operands[0], operands[1], axes);
                     default: return std::nullopt;
                   }
                 });
}

Value expand_attention(std::span<const Value> operands, const Attributes& attributes) {
  constexpr double kHidden = -std::numeric_limits<double>::infinity();
  const int last = operands[0].rank() - 1;
  Value scores = matmul(operands[0], transpose(operands[1], last - 1, last)) * attributes.number;
  if (operands.size() > 3) scores = scores + operands[3];
  if (attributes.flag) {
    const Shape square = {scores.size(last - 1), scores.size(last)};
    Graph& graph = *scores.graph;
    scores = where(coordinates(graph, square, 1) <= coordinates(graph, square, 0), scores, kHidden);
  }
  const Value highest = reduce(scores, Primitive::Maximum, {last});
  const Value sees_nothing = equal(highest, kHidden);
  const Value weights = exp(scores - where(sees_nothing, 0, highest));
  return matmul(weights * where(sees_nothing, 0, 1 / sum(weights, {last})), operands[2]);
}

}  // namespace firesteel::rewrite
