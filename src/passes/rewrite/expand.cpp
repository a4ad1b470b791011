#include "passes/rewrite/expand.h"

#include "passes/rewrite/rebuild.h"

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
                   const auto axes = [&] { return axes_in(graph.nodes[id].attributes); };
                   switch (graph.nodes[id].primitive) {
                     case Primitive::Softmax: return expand_softmax(operands[0], axes());
                     case Primitive::LogSoftmax: return expand_log_softmax(operands[0], axes());
                     case Primitive::Normalize:
                       return expand_normalize(operands[0], operands[1], axes());
                     default: return std::nullopt;
                   }
                 });
}

}  // namespace firesteel::rewrite
