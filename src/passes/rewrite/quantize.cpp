#include "passes/rewrite/quantize.h"

#include <algorithm>
#include <map>

#include "passes/rewrite/frozen.h"
#include "passes/rewrite/rebuild.h"
#include "passes/rewrite/round_to_bytes.h"
#include "passes/rewrite/round_to_nibbles.h"
#include "passes/rewrite/simplify.h"
#include "support/text.h"

namespace firesteel::rewrite {
namespace {

// With fewer columns, quantising the activations takes longer than the product would.
constexpr std::int64_t kFewestColumns = 16;
// With int4, one weight in so many may keep 8 bits for being in a small layer.
constexpr std::int64_t kWeightsForOneSpared = 10;

Value turned(Value x) { return transpose(x, x.rank() - 2, x.rank() - 1); }

// Tells weights from activations, and from tables that the graph computes for itself.
class WeightFinder {
 public:
  explicit WeightFinder(const Graph& graph) : graph_(graph), frozen_(frozen_nodes(graph)) {
    for (const Node& node : graph.nodes) {
      reads_input_.push_back(
          node.primitive == Primitive::Input ||
          std::ranges::any_of(node.operands, [&](NodeId id) { return reads_input_[id]; }));
    }
  }

  // Which operand of a product is weights that are worth quantising.
  std::optional<int> side_of(NodeId id) const {
    const Node& node = graph_.nodes[id];
    if (frozen_[id] || node.type.dtype != DType::Float32) return std::nullopt;
    if (node.primitive == Primitive::MatMul) {
      const int last = node.type.rank() - 1;
      for (const int side : {1, 0}) {
        const Shape* const shape = weights(node, side);
        if (shape != nullptr && (*shape)[last - side].constant() >= kBytesInAGroup / 2 &&
            (*shape)[last - 1 + side].constant() >= kFewestColumns) {
          return side;
        }
      }
    }
    if (node.primitive != Primitive::Convolution) return std::nullopt;
    const Shape* const shape = weights(node, 1);
    if (shape == nullptr || *shape != graph_.nodes[node.operands[1]].type.shape ||
        node.get<ConvolutionAttributes>().groups != 1) {
      return std::nullopt;
    }
    // Unlike a matrix, a filter is read many times, so padding its groups costs time.
    const std::int64_t channels = (*shape)[1].constant();
    const std::int64_t padded = ceil_divide(channels, kBytesInAGroup).constant() * kBytesInAGroup;
    const bool pays = 3 * padded <= 4 * channels && (*shape)[0].constant() >= kFewestColumns;
    return pays ? std::optional(1) : std::nullopt;
  }

  // Their shape before any broadcast, if that operand is weights.
  const Shape* weights(const Node& product, int side) const {
    NodeId id = product.operands[side];
    if (graph_.nodes[id].primitive == Primitive::Broadcast) id = graph_.nodes[id].operands[0];
    return frozen_[id] && reads_input_[id] ? &graph_.nodes[id].type.shape : nullptr;
  }

 private:
  const Graph& graph_;
  std::vector<bool> frozen_;
  std::vector<bool> reads_input_;
};

bool is_marked(const Node& node) { return format_in(node.attributes).wanted_bits > 0; }

// A product with weights.
struct Layer {
  NodeId id;
  std::int64_t weights;
  bool may_have_nibbles;  // Not a convolution, nor a head, whose errors nothing averages out.
};

// Rounding costs about as much accuracy in a small layer as in a large one, so the smallest keep 8
// bits. Layers of one size, which mostly have one role, stay together.
std::int64_t fewest_weights_for_nibbles(const std::vector<Layer>& layers) {
  std::map<std::int64_t, std::int64_t> by_size;
  std::int64_t total = 0;
  for (const Layer& layer : layers) {
    if (!layer.may_have_nibbles) continue;
    by_size[layer.weights] += layer.weights;
    total += layer.weights;
  }
  std::int64_t spared = 0;
  for (const auto& [size, weights] : by_size) {
    spared += weights;
    if (spared * kWeightsForOneSpared > total) return size;
  }
  return 0;
}

}  // namespace

std::string_view nothing_to_quantize() {
  return "there is nothing to quantise: int8 applies to linear "
         "layers with at least 32 inputs and 16 outputs, and to ungrouped convolutions with about "
         "64 input channels or more, whose weights are parameters or buffers";
}

Marked mark_for_quantization(const Graph& graph, int bits) {
  Marked marked{simplify(graph)};
  const WeightFinder finder(marked.graph);
  std::vector<Layer> layers;
  for (NodeId id = 0; id < std::ssize(marked.graph.nodes); ++id) {
    const std::optional<int> side = finder.side_of(id);
    if (!side) continue;
    const Node& node = marked.graph.nodes[id];
    const Shape& shape = *finder.weights(node, *side);
    const int last = node.type.rank() - 1;
    layers.push_back({id, product(shape).constant(),
                      node.primitive == Primitive::MatMul &&
                          !is_like_a_vocabulary(shape[last - *side], shape[last - 1 + *side])});
  }
  const std::int64_t fewest = fewest_weights_for_nibbles(layers);
  for (const Layer& layer : layers) {
    const bool is_spared = !layer.may_have_nibbles || layer.weights < fewest;
    set_format(marked.graph.nodes[layer.id].attributes, {.wanted_bits = is_spared ? 8 : bits});
    ++marked.products;
    marked.weights += layer.weights;
  }
  return marked;
}

Graph quantize_marked(const Graph& graph, const Dot& of_bytes, const Dot& of_nibbles) {
  if (std::ranges::none_of(graph.nodes, is_marked)) return graph;
  const WeightFinder finder(graph);
  return rebuild(
      graph, [&](Graph&, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
        const Node& node = graph.nodes[id];
        const std::optional<int> side = is_marked(node) ? finder.side_of(id) : std::nullopt;
        if (!side) return std::nullopt;
        const bool has_nibbles = format_in(node.attributes).wanted_bits == 4;
        const auto multiply = has_nibbles ? product_of_nibbles : product_of_bytes;
        const Dot& dot = has_nibbles ? of_nibbles : of_bytes;
        if (*side == 1) return multiply(node, operands[0], without_broadcast(operands[1]), dot);
        const Value x = turned(operands[1]);
        const Value weights = turned(without_broadcast(operands[0]));
        const Node mirrored = matmul(x, weights).node();
        return turned(multiply(mirrored, x, weights, dot));
      });
}

}  // namespace firesteel::rewrite
