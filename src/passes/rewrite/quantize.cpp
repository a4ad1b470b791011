#include "passes/rewrite/quantize.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ir/graph/shaping.h"
#include "passes/rewrite/embeddings.h"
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
    const NodeId id = below_broadcast(product.operands[side]);
    return frozen_[id] && reads_input_[id] ? &graph_.nodes[id].type.shape : nullptr;
  }

  Origin origin(const Node& product, int side) const {
    return origin_of(graph_, {below_broadcast(product.operands[side]), summed_axes(product)[side]});
  }

  // The table that a node reads, if it is an embedding's and bytes would make it smaller.
  std::optional<Origin> table(NodeId id) const {
    const std::optional<Origin> found = table_read_by(graph_, id);
    if (!found || !frozen_[found->node]) return std::nullopt;
    const Size& depth = graph_.nodes[found->node].type.shape[found->axis];
    return depth.constant() >= kBytesInAGroup / 2 ? found : std::nullopt;
  }

 private:
  NodeId below_broadcast(NodeId id) const {
    const Node& node = graph_.nodes[id];
    return node.primitive == Primitive::Broadcast ? node.operands[0] : id;
  }

  const Graph& graph_;
  std::vector<bool> frozen_;
  std::vector<bool> reads_input_;
};

int bits_of(const Node& node) { return format_in(node.attributes).wanted_bits; }
bool is_marked(const Node& node) { return bits_of(node) > 0; }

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

// Calls `visit` with the name of each tensor, and a reference to it.
template <typename Visit>
void for_each_part(RoundedWeights& weights, Visit visit) {
  visit(weights.groups.zero == 0 ? "bytes" : "nibbles", weights.groups.numbers);
  visit("scales", weights.groups.scales);
  if (!weights.balance) return;
  visit("spread", weights.balance->spread);
  visit("centre", weights.balance->centre);
  visit("share", weights.balance->share);
}

// Rewrites marked products and lookups. Weights are rounded once, however many of those read them.
class Quantizer {
 public:
  Quantizer(const Graph& graph, const Dot& of_bytes, const Dot& of_nibbles,
            std::vector<PartNames>* listed, bool shares_tables)
      : graph_(graph),
        finder_(graph),
        of_bytes_(of_bytes),
        of_nibbles_(of_nibbles),
        listed_(listed),
        shares_tables_(shares_tables) {
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      const std::optional<int> side = marked_side(id);
      if (!side) continue;
      multiplied_.insert(finder_.origin(graph.nodes[id], *side));
      has_nibbles_ = has_nibbles_ || bits_of(graph.nodes[id]) == 4;
    }
  }

  std::optional<Value> rewrite(NodeId id, std::span<const Value> operands) {
    const Node& node = graph_.nodes[id];
    if (const std::optional<Origin> table = rounds_tables() ? finder_.table(id) : std::nullopt) {
      return cast(look_up(*table, operands[0], operands[1]), node.type.dtype);
    }
    const std::optional<int> side = marked_side(id);
    if (!side) return std::nullopt;
    const Key key{finder_.origin(node, *side), bits_of(node)};
    if (*side == 1) return multiply(node, key, operands[0], without_broadcast(operands[1]));
    const Value x = turned(operands[1]);
    const Value weights = turned(without_broadcast(operands[0]));
    const Node mirrored = matmul(x, weights).node();
    return turned(multiply(mirrored, key, x, weights));
  }

 private:
  using Key = std::pair<Origin, int>;  // With the bits.

  std::optional<int> marked_side(NodeId id) const {
    return is_marked(graph_.nodes[id]) ? finder_.side_of(id) : std::nullopt;
  }

  bool rounds_tables() const { return shares_tables_ || has_nibbles_; }
  // A file or a table takes bytes that suit no instruction in particular.
  bool rounds_for_any_instruction() const { return listed_ != nullptr || rounds_tables(); }

  const RoundedWeights& rounded(const Key& key, Value weights, int axis, bool balances) {
    const auto [entry, is_new] = rounded_.try_emplace(key);
    RoundedWeights& result = entry->second;
    if (!is_new) return result;
    const Dot dot = rounds_for_any_instruction() ? Dot{} : of_bytes_;
    result = key.second == 4 ? RoundedWeights{round_to_nibbles(weights, axis)}
                             : round_to_bytes(weights, axis, balances, dot);
    if (listed_ == nullptr) return result;
    PartNames& names = listed_->emplace_back();
    for_each_part(result, [&](std::string_view name, Value& part) {
      const int last = part.rank() - 1;
      const Value in_file = shaping::move_axis(part, axis, last);
      output(in_file);
      names.push_back(name);
      part = shaping::move_axis(in_file, last, axis);
    });
    return result;
  }

  Value multiply(const Node& product, const Key& key, Value x, Value weights) {
    const int rank = weights.rank();
    const int axis = summed_axes(product)[1];
    const bool is_matmul = product.primitive == Primitive::MatMul;
    int unit_axes = 0;
    while (is_matmul && unit_axes < axis && weights.size(unit_axes) == 1) ++unit_axes;
    RoundedWeights right =
        rounded(key, shaping::squeeze(weights, shaping::axis_range(0, unit_axes)), axis - unit_axes,
                is_matmul && is_like_a_vocabulary(weights.size(axis), weights.size(rank - 1)));
    if (key.second != 4 && rounds_for_any_instruction())
      right.groups = within_limit(right.groups, axis - unit_axes, of_bytes_);
    for_each_part(right, [&](std::string_view, Value& part) {
      part = shaping::along(part, unit_axes, rank);
    });
    if (key.second == 4) return product_of_nibbles(product, x, right.groups, of_nibbles_);
    return product_of_bytes(product, x, right, of_bytes_);
  }

  // `index` repeats each row's position along its last axis.
  Value look_up(const Origin& origin, Value table, Value index) {
    const Size depth = table.size(1);
    const bool is_tied = multiplied_.contains(origin);
    RoundedWeights matrix = rounded({origin, 8}, turned(cast(table, DType::Float32)), 0,
                                    is_tied && is_like_a_vocabulary(depth, table.size(0)));
    // It can share the product's memory only if it reads the very same bytes.
    if (is_tied && shares_tables_) matrix.groups = within_limit(matrix.groups, 0, of_bytes_);
    return columns_of_bytes(matrix, depth, shaping::select(index, index.rank() - 1, 0));
  }

  const Graph& graph_;
  WeightFinder finder_;
  Dot of_bytes_;
  Dot of_nibbles_;
  std::vector<PartNames>* listed_;
  bool shares_tables_;
  bool has_nibbles_ = false;
  std::set<Origin> multiplied_;
  std::map<Key, RoundedWeights> rounded_;
};

}  // namespace

std::string_view nothing_to_quantize() {
  return "there is nothing to quantise: int8 applies to linear "
         "layers with at least 32 inputs and 16 outputs, and to ungrouped convolutions with about "
         "64 input channels or more, whose weights are parameters or buffers";
}

Marked mark_for_quantization(const Graph& graph, int bits) {
  Marked marked{simplify(graph)};
  const WeightFinder finder(marked.graph);
  std::set<Origin> tables;
  for (NodeId id = 0; id < std::ssize(marked.graph.nodes); ++id) {
    if (const std::optional<Origin> table = finder.table(id)) tables.insert(*table);
  }
  std::vector<Layer> layers;
  for (NodeId id = 0; id < std::ssize(marked.graph.nodes); ++id) {
    const std::optional<int> side = finder.side_of(id);
    if (!side) continue;
    const Node& node = marked.graph.nodes[id];
    const Shape& shape = *finder.weights(node, *side);
    const int last = node.type.rank() - 1;
    layers.push_back({id, product(shape).constant(),
                      node.primitive == Primitive::MatMul &&
                          !tables.contains(finder.origin(node, *side)) &&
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

Graph quantize_marked(const Graph& graph, const Dot& of_bytes, const Dot& of_nibbles,
                      std::vector<PartNames>* listed, bool rounds_tables) {
  if (std::ranges::none_of(graph.nodes, is_marked)) return graph;
  Quantizer quantizer(graph, of_bytes, of_nibbles, listed, rounds_tables);
  return rebuild(graph, [&](Graph&, NodeId id, std::span<const Value> operands) {
    return quantizer.rewrite(id, operands);
  });
}

}  // namespace firesteel::rewrite
