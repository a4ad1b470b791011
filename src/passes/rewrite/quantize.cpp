#include "passes/rewrite/quantize.h"

#include <algorithm>
#include <array>

#include "ir/graph/packed_products.h"
#include "ir/graph/shaping.h"
#include "passes/rewrite/frozen.h"
#include "passes/rewrite/rebuild.h"
#include "passes/rewrite/simplify.h"
#include "support/text.h"

namespace firesteel::rewrite {
namespace {

using shaping::regroup;

constexpr std::int64_t kBlockLength = std::int64_t{4} * kQuadsInABlock;
// With fewer columns, quantising the activations takes longer than the product would.
constexpr std::int64_t kFewestColumns = 16;
// With this many columns for each step of depth, more work on the activations costs nothing.
constexpr std::int64_t kColumnsOfAVocabulary = 8;
// Keeps the reciprocal of an empty block's peak finite.
constexpr double kTiny = 1e-30;
constexpr int kUpperHalf = -(1 << 16);

Value turned(Value x) { return transpose(x, x.rank() - 2, x.rank() - 1); }

// [..., depth] as [..., blocks, kBlockLength].
Value cut_into_blocks(Value x) {
  const int last = x.rank() - 1;
  const Size blocks = ceil_divide(x.size(last), kBlockLength);
  Shape after(x.rank());
  after[last] = blocks * kBlockLength - x.size(last);
  return regroup(pad(x, Shape(x.rank()), after, 0.0), last, last + 1, {blocks, kBlockLength});
}

Value join_blocks(Value quads, Value scale) {
  const int last = quads.rank() - 1;
  return shaping::merge_axes(concatenate(std::array{scale, quads}, last), last - 1, last + 1);
}

// An int32 whose low byte is that of round(x) + zero. Beside so large a number, no fraction is
// left.
Value low_byte_of(Value x, int zero) { return bitcast(x + (0x1.8p23 + zero), DType::Int32); }

// Rounds the parts one by one, so that no rounded value is stored before it is packed.
Value quads_of(Value blocks, Value factor, int zero) {
  const int last = blocks.rank() - 1;
  const auto part = [&](int i) {
    return low_byte_of(narrow(blocks, last, i * kQuadsInABlock, kQuadsInABlock) * factor, zero);
  };
  return (part(0) & 0xff) | ((part(1) & 0xff) << 8) | ((part(2) & 0xff) << 16) | (part(3) << 24);
}

Value activation_blocks(Value x, Packing packing) {
  const Value blocks = cut_into_blocks(x);
  // Magnitudes compare like their bits, among which those of a NaN are the largest.
  const Value magnitudes = bitcast(blocks, DType::Int32) & 0x7fffffff;
  const Value peak = bitcast(reduce(magnitudes, Primitive::Maximum, {x.rank()}), DType::Float32);
  const Value quads =
      quads_of(blocks, 127 / (peak + kTiny), has_unsigned_left(packing) ? kUnsignedZero : 0);
  return join_blocks(quads, bitcast(peak * (1.0 / 127), DType::Int32));
}

Value weight_blocks(Value weights) {
  const Value blocks = cut_into_blocks(weights);
  const int last = weights.rank();
  // By the half of a quad, the byte in that half, the pair of quads, and the quad in that pair.
  const Value spread = regroup(blocks, last, last + 1, {2, 2, kQuadsInABlock / 2, 2});
  Value total;
  Value size;
  for (int i = 0; i < 4; ++i) {
    const Value part = narrow(narrow(spread, last + 1, i / 2, 1), last + 3, i % 2, 1);
    total = i == 0 ? part : total + part;
    size = i == 0 ? abs(part) : size + abs(part);
  }
  // The larger of the sums of the positive and of the negative ones.
  const Value shares = regroup((size + abs(total)) * 0.5, last, last + 4, {kQuadsInABlock});
  // Rounding may add a half to each of the four, and the scale's lower half is cut off.
  constexpr double kMargin = (1 + 0x1p-7) / (kLargestShare - 2);
  const Value scale =
      bitcast((reduce(shares, Primitive::Maximum, {last}) + kTiny) * kMargin, DType::Int32) &
      kUpperHalf;
  const Value factor = 1 / bitcast(scale, DType::Float32);
  const Value negated_sum = -sum(low_byte_of(blocks * factor, 0), {last});
  return join_blocks(quads_of(blocks, factor, 0), scale | (negated_sum & ~kUpperHalf));
}

Value product_of_blocks(const Node& product, Value x, Value weights, Packing packing) {
  const auto [left_axis, right_axis] = summed_axes(product);
  const int last = x.rank() - 1;
  x = shaping::move_axis(activation_blocks(shaping::move_axis(x, left_axis, last), packing), last,
                         left_axis);
  weights = shaping::move_axis(weight_blocks(shaping::move_axis(weights, right_axis, last)), last,
                               right_axis);
  if (product.primitive == Primitive::MatMul) {
    Shape batched = product.type.shape;
    batched[right_axis] = weights.size(right_axis);
    weights = broadcast(weights, batched);
  }
  return packed_product(product, x, weights, packing);
}

// A language model feeds its head a few inputs that are hundreds of times the others, and weighs
// them almost alike for every token. So each input's mean weight is applied in float32, and the
// spread of its weights moves over to the input, which evens out both sides.
Value balanced_product(const Node& product, Value x, Value weights, Packing packing) {
  const int last = x.rank() - 1;
  const auto [centre, variance] = moments(weights, {last});
  const Value spread = sqrt(variance) + kTiny;
  return product_of_blocks(product, x * turned(spread), (weights - centre) * (1 / spread),
                           packing) +
         sum(x * turned(centre), {last});
}

Value quantize_matmul(const Node& product, Value x, Value weights, Packing packing) {
  weights = without_broadcast(weights);
  const int last = x.rank() - 1;
  const bool is_wide = provably_at_most(x.size(last) * kColumnsOfAVocabulary, weights.size(last));
  return (is_wide ? balanced_product : product_of_blocks)(product, x, weights, packing);
}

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
        if (shape != nullptr && (*shape)[last - side].constant() >= kBlockLength / 2 &&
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
    // Unlike a matrix, a filter is read many times, so padding its blocks costs time.
    const std::int64_t channels = (*shape)[1].constant();
    const std::int64_t padded = ceil_divide(channels, kBlockLength).constant() * kBlockLength;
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

bool is_marked(const Node& node) { return format_in(node.attributes).wants_quantization; }

}  // namespace

void require_quantization_scheme(std::string_view scheme) {
  if (scheme != "int8") {
    fail(ErrorKind::Invalid, "unknown quantisation scheme '{}'; the supported one is int8", scheme);
  }
}

std::string_view nothing_to_quantize() {
  return "there is nothing to quantise: int8 applies to linear "
         "layers with at least 32 inputs and 16 outputs, and to ungrouped convolutions with about "
         "64 input channels or more, whose weights are parameters or buffers";
}

Marked mark_for_quantization(const Graph& graph) {
  Marked marked{simplify(graph)};
  const WeightFinder finder(marked.graph);
  for (NodeId id = 0; id < std::ssize(marked.graph.nodes); ++id) {
    const std::optional<int> side = finder.side_of(id);
    if (!side) continue;
    Node& node = marked.graph.nodes[id];
    set_format(node.attributes, {.wants_quantization = true});
    ++marked.products;
    marked.weights += product(*finder.weights(node, *side)).constant();
  }
  return marked;
}

Graph quantize_marked(const Graph& graph, bool unsigned_activations) {
  if (std::ranges::none_of(graph.nodes, is_marked)) return graph;
  const Packing packing = unsigned_activations ? Packing::UnsignedBlocks : Packing::SignedBlocks;
  const WeightFinder finder(graph);
  return rebuild(
      graph, [&](Graph&, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
        const Node& node = graph.nodes[id];
        const std::optional<int> side = is_marked(node) ? finder.side_of(id) : std::nullopt;
        if (!side) return std::nullopt;
        if (node.primitive == Primitive::Convolution) {
          return product_of_blocks(node, operands[0], operands[1], packing);
        }
        if (*side == 1) return quantize_matmul(node, operands[0], operands[1], packing);
        const Value x = turned(operands[1]);
        const Value weights = turned(without_broadcast(operands[0]));
        const Node mirrored = matmul(x, weights).node();
        return turned(quantize_matmul(mirrored, x, weights, packing));
      });
}

}  // namespace firesteel::rewrite
