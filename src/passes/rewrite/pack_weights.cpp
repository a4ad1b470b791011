#include "passes/rewrite/pack_weights.h"

#include <algorithm>
#include <array>

#include "ir/graph/shaping.h"
#include "passes/rewrite/frozen.h"
#include "passes/rewrite/rebuild.h"

namespace firesteel::rewrite {
namespace {

constexpr std::int64_t kThin = 2;
// With fewer channels, testing for padding at each tap would take as long as the tap itself.
constexpr std::int64_t kFewChannels = 8;
// A kernel packs live weights itself, once for each block of rows. With this many, once is cheaper.
constexpr std::int64_t kManyRows = 512;
// With this many elements, reading a matrix well counts for more than fusing with its neighbours.
constexpr std::int64_t kLargeMatrix = std::int64_t{1} << 16;

bool is_thin(const Size& size) { return provably_at_most(size, kThin); }

// `x` itself, kept in memory with `axis` contiguous.
Value laid_out(Value x, int axis) {
  const int last = x.rank() - 1;
  return shaping::move_axis(materialize(shaping::move_axis(x, axis, last)), last, axis);
}

// [groups, columns, depth] itself, kept in memory as [groups, panels, depth, width].
Value in_panels(Value x, int width) {
  const Shape shape = x.shape();
  const Size panels = ceil_divide(shape[1], width);
  const Value padded = pad(x, {0, 0, 0}, {0, panels * width - shape[1], 0}, std::int64_t{0});
  const Value packed = laid_out(reshape(padded, {shape[0], panels, width, shape[2]}), 2);
  return narrow(reshape(packed, padded.shape()), 1, 0, shape[1]);
}

// The 16-bit floats that `x` widens, if it does, in the same view.
std::optional<Value> before_widening(Value x) {
  const Node node = x.node();
  const bool is_view = facts(node.primitive).family == Family::View;
  if (x.dtype() != DType::Float32 || (!is_view && node.primitive != Primitive::Cast)) return {};
  const Value operand{x.graph, node.operands[0]};
  if (!is_view) return is_half(operand.dtype()) ? std::optional(operand) : std::nullopt;
  const std::optional<Value> narrow = before_widening(operand);
  if (!narrow) return std::nullopt;
  return add_node(*x.graph, node.primitive, {&*narrow, 1}, {narrow->dtype(), node.type.shape},
                  node.attributes);
}

// Applies `arrange` below a widening cast, so that 16-bit weights stay small in memory.
Value arranged(Value weights, const std::function<Value(Value)>& arrange) {
  const std::optional<Value> narrow = before_widening(weights);
  return narrow ? cast(arrange(*narrow), DType::Float32) : arrange(weights);
}

// Whether a product's kernel would stream this matrix from the caller's memory.
bool is_large_input(Value right) {
  const Size elements = right.size(right.rank() - 2) * right.size(right.rank() - 1);
  right = before_widening(right).value_or(right);
  while (facts(right.node().primitive).family == Family::View) right.id = right.node().operands[0];
  return right.node().primitive == Primitive::Input && elements.is_constant() &&
         elements.constant() >= kLargeMatrix;
}

Value matmul_as_reduction(Value left, Value right, const Shape& shape) {
  const int rank = left.rank();
  return reshape(
      sum(shaping::unsqueeze(left, rank) * shaping::unsqueeze(right, rank - 2), {rank - 1}), shape);
}

// Whether the values are the same in every run, however often a broadcast repeats them.
bool repeats_frozen(const Graph& graph, const std::vector<bool>& frozen, NodeId id) {
  const Node& node = graph.nodes[id];
  return frozen[node.primitive == Primitive::Broadcast ? node.operands[0] : id];
}

std::optional<Value> pack_matmul(const Node& node, Value left, Value right, bool is_frozen,
                                 const PanelWidth& panel_width) {
  const int rank = right.rank();
  const Size depth = right.size(rank - 2);
  const Size columns = right.size(rank - 1);
  const bool has_words = format_in(node.attributes).packing != Packing::None;
  if (is_thin(columns) && !has_words) return matmul_as_reduction(left, right, node.type.shape);
  const Size rows = left.size(rank - 2);
  const bool is_reused = is_frozen || (rows.hint() > kManyRows && columns.is_constant());
  // What the batch merely repeats is packed once.
  const Value distinct = without_broadcast(right);
  const Shape shape = distinct.shape();
  if (!is_reused || shape[rank - 2] != depth || shape[rank - 1] != columns || product(shape) == 0) {
    if (!is_thin(rows) || has_words || is_large_input(right)) return std::nullopt;
    return matmul_as_reduction(left, right, node.type.shape);
  }
  const int width = panel_width(columns, right.dtype());
  const Value in_order = arranged(distinct, [&](Value weights) {
    const Value by_column = transpose(weights, rank - 2, rank - 1);
    const Size batch = product(std::span(shape).first(rank - 2));
    const Value packed = in_panels(reshape(by_column, {batch, columns, depth}), width);
    return transpose(reshape(packed, by_column.shape()), rank - 2, rank - 1);
  });
  return add_node(*left.graph, Primitive::MatMul,
                  std::array{left, broadcast(in_order, right.shape())}, node.type, node.attributes);
}

std::optional<Value> pack_convolution(Node node, Value image, Value weights, bool is_frozen,
                                      const PanelWidth& panel_width) {
  const Shape filters = weights.shape();
  const int rank = weights.rank();
  const std::int64_t groups = node.get<ConvolutionAttributes>().groups;
  if (product(filters) == 0) return std::nullopt;
  const Size taps = product(std::span(filters).subspan(2));
  const Size pixels = product(std::span(node.type.shape).subspan(2));
  if (groups > 1 && filters[1] == 1) {
    weights = laid_out(weights, 0);
  } else if (!is_frozen && taps.hint() > pixels.hint()) {
    // As in the gradient of weights: the sums run along the taps, and nothing is reused enough to
    // pack.
    image = pad_image(image, filters, node);
  } else if (is_frozen || taps != 1 || (image.size(0) * pixels).hint() > kManyRows) {
    const Size columns = filters[0] / groups;
    const int width = panel_width(columns, weights.dtype());
    weights = arranged(weights, [&](Value narrow) {
      const Value by_tap = shaping::move_axis(narrow, 1, rank - 1);
      const Size depth = product(std::span(filters).subspan(1));
      const Value packed = in_panels(reshape(by_tap, {groups, columns, depth}), width);
      return shaping::move_axis(reshape(packed, by_tap.shape()), rank - 1, 1);
    });
    // A row's taps and channels then make one run.
    if (groups == 1 && provably_less(filters[1], kFewChannels)) {
      image = laid_out(pad_image(image, filters, node), 1);
    }
  }
  return add_node(*image.graph, Primitive::Convolution, std::array{image, weights}, node.type,
                  node.attributes);
}

}  // namespace

Value pad_image(Value image, const Shape& filters, Node& convolution) {
  auto& attributes = convolution.get<ConvolutionAttributes>();
  Shape before(image.rank());
  Shape after(image.rank());
  for (int axis = 2; axis < image.rank(); ++axis) {
    const Size reach = (convolution.type.shape[axis] - 1) * attributes.strides[axis - 2] +
                       (filters[axis] - 1) * attributes.dilations[axis - 2] + 1;
    before[axis] = attributes.padding_before[axis - 2];
    if (!provably_nonnegative(before[axis])) return image;
    after[axis] = max(reach - before[axis] - image.size(axis), 0);
  }
  std::ranges::fill(attributes.padding_before, 0);
  return pad(image, before, after, std::int64_t{0});
}

Graph pack_weights(const Graph& graph, const PanelWidth& panel_width) {
  const std::vector<bool> frozen = frozen_nodes(graph);
  return rebuild(
      graph, [&](Graph&, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
        const Node& node = graph.nodes[id];
        if (frozen[id]) return std::nullopt;
        if (node.primitive == Primitive::MatMul) {
          return pack_matmul(node, operands[0], operands[1],
                             repeats_frozen(graph, frozen, node.operands[1]), panel_width);
        }
        if (node.primitive != Primitive::Convolution) return std::nullopt;
        return pack_convolution(node, operands[0], operands[1], frozen[node.operands[1]],
                                panel_width);
      });
}

}  // namespace firesteel::rewrite
