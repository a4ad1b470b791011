#include "rewrite/expand.h"

#include <limits>

#include "rewrite/rebuild.h"

namespace firesteel::rewrite {
namespace {

// Group norm's axes are channels and then pixels, which in channels-last memory do not make one
// run. Each channel's sum over its pixels does vectorise, and few sums are left for the second
// step.
Value mean_in_two_steps(Value x, const Axes& axes) {
  if (axes.size() < 2) return mean(x, axes);
  Size count = 1;
  for (const int axis : axes) count = count * x.size(axis);
  const Value total = sum(sum(x, {axes.begin() + 1, axes.end()}), {axes.front()});
  return total / cast(size_value(*x.graph, count), x.dtype());
}

// A group's statistic, stored once for each of its channels: a loop over channels-last memory then
// reads it contiguously.
Value for_each_channel(Value statistic, Value x, const Axes& axes) {
  if (axes.size() < 2) return statistic;
  Shape shape = statistic.shape();
  shape[axes.front()] = x.size(axes.front());
  return materialize(broadcast(statistic, shape));
}

// The variance is taken about the mean, which stays accurate when the mean is large.
Value expand_normalize(Value x, Value epsilon, const Axes& axes) {
  const Value centred = x - for_each_channel(mean_in_two_steps(x, axes), x, axes);
  const Value variance = mean_in_two_steps(centred * centred, axes);
  return centred * for_each_channel(1 / sqrt(variance + epsilon), x, axes);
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
