#include "passes/rewrite/pack_weights.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "ir/graph/products.h"
#include "ir/graph/quantized_weights.h"
#include "ir/graph/shaping.h"
#include "passes/rewrite/frozen.h"
#include "passes/rewrite/rebuild.h"
#include "passes/rewrite/use_bfloat16.h"

namespace firesteel::rewrite {
namespace {

constexpr std::int64_t kThin = 2;
// With fewer channels, testing for padding at each tap would take as long as the tap itself.
constexpr std::int64_t kFewChannels = 8;
// A kernel packs live weights itself, once for each block of rows. With this many, once is cheaper.
constexpr std::int64_t kManyRows = 512;
// With this many elements, reading a matrix well counts for more than fusing with its neighbours.
constexpr std::int64_t kLargeMatrix = std::int64_t{1} << 16;

// More taps than both this and the result's pixels are those of a gradient of weights.
constexpr std::int64_t kFewTaps = 9;
constexpr std::int64_t kManyPixels = 4096;

bool is_thin(const Size& size) { return provably_at_most(size, kThin); }

// `x` itself, kept in memory with `axis` contiguous.
Value laid_out(Value x, int axis) {
  const int last = x.rank() - 1;
  return shaping::move_axis(materialize(shaping::move_axis(x, axis, last)), last, axis);
}

// [groups, columns, depth] to [groups, panels, steps, width, dot_length], in memory.
Value packed(Value x, int width, int dot_length) {
  const Shape shape = x.shape();
  const Size panels = ceil_divide(shape[1], width);
  const Value padded = pad(x, {0, 0, 0}, {0, panels * width - shape[1], 0}, std::int64_t{0});
  Shape split = {shape[0], panels, width, shape[2] / dot_length};
  if (dot_length > 1) split.emplace_back(dot_length);
  return materialize(transpose(reshape(padded, split), 2, 3));
}

// `x` itself, as a view of those.
Value in_panels(Value x, int width, int dot_length) {
  const Value panels = transpose(packed(x, width, dot_length), 2, 3);
  return narrow(reshape(panels, {x.size(0), panels.size(1) * width, x.size(2)}), 1, 0, x.size(1));
}

// [..., depth, columns] to [matrices, columns, depth]
Value columns_of(Value matrices) {
  const int rank = matrices.rank();
  return shaping::merge_axes(transpose(matrices, rank - 2, rank - 1), 0, rank - 2);
}

// Applies `arrange` below a widening cast, so that 16-bit weights stay small in memory.
Value arranged(Value weights, const std::function<Value(Value)>& arrange) {
  const std::optional<Value> narrow = before_widening(weights);
  return narrow ? cast(arrange(*narrow), DType::Float32) : arrange(weights);
}

// Whether `x` comes from an input that is contiguous along `axis`.
bool lies_along(Value x, int axis) {
  for (;; x = operand_of(x, 0)) {
    const Node& node = x.node();
    if (const auto* input = std::get_if<InputAttributes>(&node.attributes)) {
      return x.graph->inputs[input->position].strides[axis] == 1;
    }
    if (node.primitive == Primitive::Permute) {
      axis = node.get<PermuteAttributes>().order[axis];
    } else if (node.primitive != Primitive::Cast) {
      return false;
    }
  }
}

// Zeros go between 16-bit floats before those are widened, as for the gradient of a strided window.
Value spread_narrow(Value x) {
  const Node node = Node(x.node());  // Adding nodes moves them.
  if (node.primitive != Primitive::Insert) return x;
  const auto* filler = std::get_if<ConstantAttributes>(&operand_of(x, 0).node().attributes);
  if (filler == nullptr || as_double(filler->number) != 0) return x;
  const std::optional<Value> part = before_widening(operand_of(x, 1));
  if (!part) return x;
  const auto& [starts, steps] = node.get<RegionAttributes>();
  return cast(insert(constant(*x.graph, {part->dtype(), x.shape()}, 0.0), *part, starts, steps),
              DType::Float32);
}

// Whether a product's kernel would stream this matrix from the caller's memory.
bool is_large_input(Value right) {
  const Size elements = right.size(right.rank() - 2) * right.size(right.rank() - 1);
  right = before_widening(right).value_or(right);
  while (facts(right.node().primitive).family == Family::View) right.id = right.node().operands[0];
  return right.node().primitive == Primitive::Input && elements.is_constant() &&
         elements.constant() >= kLargeMatrix;
}

// Of the axes 0 and 1, the one along which filters lie closer together. The gradient of an image
// has them exchanged.
int closer_axis(Value filters) {
  std::array axes = {0, 1};
  for (; filters.node().primitive != Primitive::Input; filters = operand_of(filters, 0)) {
    const Node& node = filters.node();
    if (node.primitive == Primitive::Permute) {
      for (int& axis : axes) axis = node.get<PermuteAttributes>().order[axis];
    } else if (node.primitive != Primitive::Slice && node.primitive != Primitive::Cast) {
      return 1;
    }
  }
  const Shape& strides =
      filters.graph->inputs[filters.node().get<InputAttributes>().position].strides;
  return strides[axes[0]].hint() < strides[axes[1]].hint() ? 0 : 1;
}

Value matmul_as_reduction(Value left, Value right, const Shape& shape) {
  const int rank = left.rank();
  return reshape(
      sum(shaping::unsqueeze(left, rank) * shaping::unsqueeze(right, rank - 2), {rank - 1}), shape);
}

// The positions of the right operand and of what belongs to it, each with its dot length.
std::vector<std::pair<int, int>> right_side(const ProductFormat& format) {
  std::vector<std::pair<int, int>> side = {{1, format.dot_length}};
  for (int i = 3; i < format.operand_count() && !format.is_paired; ++i) {
    if (format.side_of(i) == 1) side.emplace_back(i, 1);
  }
  return side;
}

Value matrix_in_panels(Value matrix, int width, int dot_length) {
  const int rank = matrix.rank();
  // What the batch merely repeats is packed once.
  const Value in_order = arranged(without_broadcast(matrix), [&](Value weights) {
    Shape by_column = weights.shape();
    std::swap(by_column[rank - 2], by_column[rank - 1]);
    return transpose(reshape(in_panels(columns_of(weights), width, dot_length), by_column),
                     rank - 2, rank - 1);
  });
  return broadcast(in_order, matrix.shape());
}

Value filters_in_panels(Value filters, std::int64_t groups, int width, int dot_length) {
  const Shape shape = filters.shape();
  const int last = filters.rank() - 1;
  return arranged(filters, [&](Value weights) {
    const Value by_tap = shaping::move_axis(weights, 1, last);
    const Size depth = product(std::span(shape).subspan(1));
    const Value panels =
        in_panels(reshape(by_tap, {groups, shape[0] / groups, depth}), width, dot_length);
    return shaping::move_axis(reshape(panels, by_tap.shape()), last, 1);
  });
}

std::optional<Value> pack_matmul(const Node& node, std::vector<Value> operands, bool is_frozen,
                                 const CostModel& costs) {
  const ProductFormat format = format_in(node.attributes);
  const Value left = operands[0];
  const Value right = operands[1];
  const int rank = right.rank();
  const Size depth = right.size(rank - 2);
  const Size columns = right.size(rank - 1);
  if (is_thin(columns) && !format.is_narrow()) {
    return matmul_as_reduction(left, right, node.type.shape);
  }
  const Size rows = left.size(rank - 2);
  // A kernel interleaves narrow numbers a word at a time, which a copy in the graph cannot.
  const bool is_reused =
      costs.wants_panels() &&
      (is_frozen || (rows.hint() > kManyRows && columns.is_constant() && !format.is_narrow()));
  const Shape shape = without_broadcast(right).shape();
  if (!is_reused || shape[rank - 2] != depth || shape[rank - 1] != columns || product(shape) == 0) {
    if (!is_thin(rows) || format.is_narrow() || is_large_input(right)) return std::nullopt;
    return matmul_as_reduction(left, right, node.type.shape);
  }
  // Whether they are paired here makes no difference, so that graphs can share them.
  const bool may_pair = is_frozen && node.type.dtype == DType::Float32 && !format.is_narrow() &&
                        !before_widening(without_broadcast(right)) &&
                        costs.is_worth_pairing(kManyRows, columns, depth);
  const int width = format.is_paired || may_pair ? costs.panel_width_for_pairs()
                                                 : costs.panel_width(columns, node.type.dtype);
  for (const auto& [i, dot_length] : right_side(format)) {
    operands[i] = matrix_in_panels(operands[i], width, dot_length);
  }
  return add_node(*left.graph, Primitive::MatMul, operands, node.type, node.attributes);
}

std::optional<Value> pack_convolution(Node node, std::vector<Value> operands, bool is_frozen,
                                      const CostModel& costs) {
  const ProductFormat format = format_in(node.attributes);
  Value& image = operands[0];
  Value& weights = operands[1];
  const Shape filters = weights.shape();
  const std::int64_t groups = groups_of(node);
  if (product(filters) == 0) return std::nullopt;
  const Size taps = product(std::span(filters).subspan(2));
  const Size pixels = product(std::span(node.type.shape).subspan(2));
  if (!costs.wants_panels()) {
    // Runs of channels make wide loads. A small image does not repay a copy of depthwise filters.
    const bool is_depthwise = groups > 1 && filters[1] == 1;
    const bool is_copied = is_depthwise
                               ? is_frozen || (image.size(0) * pixels).hint() > kManyPixels
                               : taps != 1 && taps.hint() <= std::max(pixels.hint(), kFewTaps);
    const int fastest = is_depthwise ? 0 : 1;
    if (is_copied && !lies_along(weights, fastest)) {
      weights = arranged(weights, [&](Value x) { return laid_out(x, fastest); });
    }
    image = spread_narrow(image);
  } else if (groups > 1 && filters[1] == 1) {
    weights = laid_out(weights, 0);
  } else if (!is_frozen && taps.hint() > pixels.hint()) {
    // As in the gradient of weights: the sums run along the taps, and nothing is reused enough to
    // pack.
    image = pad_image(image, filters, node);
    if (format.is_narrow()) {
      image = laid_out(image, 1);
      weights = laid_out(weights, 1);
    }
  } else if (groups > 1 && taps != 1 && !format.is_narrow() && !before_widening(weights) &&
             costs.takes_groups_side_by_side(filters[1], filters[0] / groups)) {
    Axes order = shaping::axis_range(2, weights.rank());
    order.insert(order.end(), {1, 0});
    weights = permute(materialize(permute(weights, order)), shaping::inverse_order(order));
  } else if (is_frozen || taps != 1 || (image.size(0) * pixels).hint() > kManyRows) {
    const int width = costs.panel_width(filters[0] / groups, node.type.dtype);
    if (format.is_narrow() && !is_frozen) {
      if (taps != 1) weights = laid_out(weights, closer_axis(weights));
    } else {
      for (const auto& [i, dot_length] : right_side(format)) {
        operands[i] = filters_in_panels(operands[i], groups, width, dot_length);
      }
    }
    // A row's taps and channels then make one run.
    if (groups == 1 && provably_less(filters[1], kFewChannels)) {
      image = laid_out(pad_image(image, filters, node), 1);
    }
  }
  return add_node(*image.graph, Primitive::Convolution, operands, node.type, node.attributes);
}

}  // namespace

Value panels_of(Value matrices, int width) { return packed(columns_of(matrices), width, 1); }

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

Graph pack_weights(const Graph& graph, const CostModel& costs) {
  const std::vector<bool> frozen = frozen_nodes(graph);
  return rebuild(graph,
                 [&](Graph&, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
                   const Node& node = graph.nodes[id];
                   if (frozen[id] || quantized_weights_of(graph, node)) return std::nullopt;
                   if (node.primitive == Primitive::MatMul) {
                     return pack_matmul(node, {operands.begin(), operands.end()},
                                        repeats_frozen(graph, frozen, node.operands[1]), costs);
                   }
                   if (node.primitive != Primitive::Convolution) return std::nullopt;
                   return pack_convolution(node, {operands.begin(), operands.end()},
                                           frozen[node.operands[1]], costs);
                 });
}

}  // namespace firesteel::rewrite
