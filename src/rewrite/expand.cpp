#include "rewrite/expand.h"

#include <limits>

#include "rewrite/rebuild.h"

namespace firesteel::rewrite {
namespace {

// The variance is taken about the mean, which stays accurate when the mean is large.
Value expand_normalize(Value x, Value epsilon, const Axes& axes) {
  const Value centred = x - mean(x, axes);
  return centred * (1 / sqrt(mean(centred * centred, axes) + epsilon));
}

// Group norm's axes are channels and then pixels, which in channels-last memory do not make one
// run. So each channel gets its own mean and variance first, and the few of a group are combined:
// variance = mean(variance of a channel + (mean of the channel - mean)^2).
Value expand_group_normalize(Value x, Value epsilon, const Axes& axes) {
  const Axes channels = {axes.front()};
  const Axes pixels(axes.begin() + 1, axes.end());
  const Value channel_mean = mean(x, pixels);
  const Value centred = x - channel_mean;
  const Value channel_variance = mean(centred * centred, pixels);
  const Value group_mean = mean(channel_mean, channels);
  const Value shift = channel_mean - group_mean;
  const Value variance = mean(channel_variance + shift * shift, channels);
  // Stored once for each channel, so that a loop over channels reads them contiguously.
  const Value centre = materialize(broadcast(group_mean, channel_mean.shape()));
  const Value scale = materialize(broadcast(1 / sqrt(variance + epsilon), channel_mean.shape()));
  return (x - centre) * scale;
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
  return rebuild(
      graph, [&](Graph&, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
        const Axes& axes = graph.nodes[id].attributes.axes;
        switch (graph.nodes[id].primitive) {
          case Primitive::Softmax: return expand_softmax(operands[0], axes);
          case Primitive::LogSoftmax: return expand_log_softmax(operands[0], axes);
          case Primitive::Normalize:
            return axes.size() < 2 ? expand_normalize(operands[0], operands[1], axes)
                                   : expand_group_normalize(operands[0], operands[1], axes);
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
