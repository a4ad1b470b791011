#include "ir/graph/ops.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/graph/complex.h"
#include "support/text.h"

namespace firesteel {
namespace {

Value derive(Primitive primitive, const std::vector<Value>& operands, Shape shape,
             Attributes attributes = {}) {
  return add_node(*operands[0].graph, primitive, operands, {operands[0].dtype(), std::move(shape)},
                  std::move(attributes));
}

// The shape that all of `values` stretch to, leaving out their last `own_axes` axes.
Shape common_shape(std::span<const Value> values, int own_axes = 0) {
  Shape common;
  for (const Value value : values) {
    Shape shape = value.shape();
    if (value.rank() < own_axes) {
      fail(ErrorKind::Invalid, "{} needs at least {} axes", to_string(shape), own_axes);
    }
    shape.resize(shape.size() - own_axes);
    if (shape.size() > common.size())
      common.insert(common.begin(), shape.size() - common.size(), 1);
    auto target = common.rbegin();
    for (auto size = shape.rbegin(); size != shape.rend(); ++size, ++target) {
      if (*target == 1 || (size->is_constant() && !target->is_constant() && *size != 1)) {
        *target = *size;
      }
    }
  }
  return common;
}

Shape broadcast_together(std::span<Value> values) {
  Shape shape = common_shape(values);
  for (Value& value : values) value = broadcast(value, shape);
  return shape;
}

// Returns the common leading axes.
Shape broadcast_matrices(std::span<Value> matrices) {
  Shape batch = common_shape(matrices, 2);
  for (Value& matrix : matrices) {
    Shape shape = batch;
    shape.push_back(matrix.size(matrix.rank() - 2));
    shape.push_back(matrix.size(matrix.rank() - 1));
    matrix = broadcast(matrix, shape);
  }
  return batch;
}

Shape with_size(Value x, int axis, const Size& size) {
  if (axis < 0 || axis >= x.rank()) {
    fail(ErrorKind::Invalid, "{} has no axis {}", to_string(x.shape()), axis);
  }
  Shape shape = x.shape();
  shape[axis] = size;
  return shape;
}

}  // namespace

Value add_node(Graph& graph, Primitive primitive, std::span<const Value> operands, Type type,
               Attributes attributes) {
  if (computes_with_complex(primitive, operands, type))
    return write_out(graph, primitive, operands, type, attributes);
  Node node{primitive, {}, std::move(type), std::move(attributes)};
  for (const Value operand : operands) node.operands.push_back(operand.id);
  return {&graph, graph.add(std::move(node))};
}

std::vector<Value> add_node_with_results(Graph& graph, Primitive primitive,
                                         std::span<const Value> operands, std::vector<Type> results,
                                         Attributes attributes) {
  Node node{.primitive = primitive, .attributes = std::move(attributes)};
  for (const Type& result : results) node.results.push_back(pairs_type(result));
  for (const Value operand : operands) node.operands.push_back(as_pairs(operand).id);
  const Value whole{&graph, graph.add(std::move(node))};
  std::vector<Value> values;
  for (int i = 0; i < std::ssize(results); ++i) {
    const Value value = add_node(graph, Primitive::Result, {&whole, 1}, pairs_type(results[i]),
                                 ResultAttributes{i});
    values.push_back(is_complex(results[i].dtype) ? from_pairs(value) : value);
  }
  return values;
}

Value input(Graph& graph, Type type, std::optional<Shape> strides, bool frozen) {
  if (is_complex(type.dtype)) {
    if (strides) strides = pairs_strides(*strides);
    return from_pairs(input(graph, pairs_type(type), strides, frozen));
  }
  const Value value = add_node(graph, Primitive::Input, {}, std::move(type),
                               InputAttributes{std::ssize(graph.inputs)});
  graph.inputs.push_back(
      {value.id, strides ? std::move(*strides) : contiguous_strides(value.shape()), frozen});
  return value;
}

Value constant(Graph& graph, Type type, Number number) {
  number = convert(number, type.dtype);
  return add_node(graph, Primitive::Constant, {}, std::move(type), ConstantAttributes{number});
}

Value literal(Graph& graph, Type type, Bytes data) {
  return add_node(graph, Primitive::Literal, {}, std::move(type),
                  LiteralAttributes{std::make_shared<const Bytes>(std::move(data))});
}

Value iota(Graph& graph, const Size& length) {
  return add_node(graph, Primitive::Iota, {}, {DType::Int64, {length}});
}

Value coordinates(Graph& graph, const Shape& shape, int axis) {
  Shape line(shape.size(), 1);
  line.at(axis) = shape[axis];
  return broadcast(reshape(iota(graph, shape[axis]), line), shape);
}

Value size_value(Graph& graph, const Size& size) {
  if (size.is_constant()) return constant(graph, {DType::Int64, {}}, size.constant());
  return add_node(graph, Primitive::SizeValue, {}, {DType::Int64, {}}, SizeValueAttributes{size});
}

void output(Value value, std::optional<Shape> strides) {
  if (is_complex(value.dtype()) && strides) strides = pairs_strides(*strides);
  value = as_pairs(value);
  value.graph->outputs.push_back(
      {value.id, strides ? std::move(*strides) : contiguous_strides(value.shape())});
}

Value elementwise(Primitive primitive, std::vector<Operand> operands) {
  const auto data = operands.begin() + (primitive == Primitive::Select ? 1 : 0);
  const auto typed = std::find_if(data, operands.end(), [](auto& x) { return x.is_value(); });
  if (typed == operands.end()) {
    fail(ErrorKind::Invalid, "{} has only plain numbers to take a dtype from",
         facts(primitive).name);
  }
  Graph& graph = *typed->value().graph;
  const DType dtype = typed->value().dtype();
  std::vector<Value> values;
  for (const Operand& operand : operands) {
    if (operand.is_value()) values.push_back(operand.value());
  }
  const Shape shape = common_shape(values);
  values.clear();
  for (const Operand& operand : operands) {
    values.push_back(operand.is_value() ? broadcast(operand.value(), shape)
                                        : constant(graph, {dtype, shape}, operand.number()));
  }
  return add_node(graph, primitive, values,
                  {is_comparison(primitive) ? DType::Bool : dtype, shape});
}

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return add_node(*x.graph, Primitive::Cast, {&x, 1}, {dtype, x.shape()});
}

Value bitcast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (x.dtype() == DType::Bool) return bitcast(cast(x, DType::UInt8), dtype);
  if (dtype == DType::Bool) return cast(bitcast(x, DType::UInt8), dtype);
  return add_node(*x.graph, Primitive::Bitcast, {&x, 1}, {dtype, x.shape()});
}

Value materialize(Value x) { return derive(Primitive::Materialize, {x}, x.shape()); }

Value check(Value x, Value holds, ErrorKind fault, std::string message) {
  std::vector<Value> operands = {x, holds};
  Shape shape = broadcast_together(operands);
  return derive(Primitive::Check, operands, std::move(shape),
                CheckAttributes{fault, std::move(message)});
}

Value detach(Value x) {
  if (!is_float(part_type(x.dtype()))) return x;
  return derive(Primitive::Detach, {x}, x.shape());
}

Value with_slopes(Value x, const std::vector<Slope>& slopes) {
  if (!is_float(part_type(x.dtype()))) return x;
  const Type type = x.node().type;
  std::vector<Value> operands = {x};
  for (const auto& [operand, slope] : slopes) {
    operands.push_back(broadcast(operand, type.shape));
    operands.push_back(slope.is_value() ? broadcast(slope.value(), type.shape)
                                        : constant(*x.graph, type, slope.number()));
  }
  return derive(Primitive::WithSlopes, operands, type.shape);
}

Value reshape(Value x, Shape shape) {
  return shape == x.node().type.shape ? x : derive(Primitive::Reshape, {x}, std::move(shape));
}

Value permute(Value x, Axes axes) {
  Shape shape;
  for (const int axis : axes) shape.push_back(axis >= 0 && axis < x.rank() ? x.size(axis) : 0);
  if (std::ssize(axes) == x.rank() && std::ranges::is_sorted(axes) && shape == x.shape()) return x;
  return derive(Primitive::Permute, {x}, std::move(shape), PermuteAttributes{std::move(axes)});
}

Value transpose(Value x, int first, int second) {
  Axes axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes.at(first), axes.at(second));
  return permute(x, std::move(axes));
}

Value broadcast(Value x, Shape shape) {
  if (std::ssize(shape) > x.rank()) {
    Shape longer = x.shape();
    longer.insert(longer.begin(), shape.size() - longer.size(), 1);
    x = reshape(x, std::move(longer));
  }
  return shape == x.node().type.shape ? x : derive(Primitive::Broadcast, {x}, std::move(shape));
}

Value slice(Value x, Shape starts, Shape steps, Shape shape) {
  if (shape == x.shape() && starts == Shape(x.rank(), 0) && steps == Shape(x.rank(), 1)) return x;
  return derive(Primitive::Slice, {x}, std::move(shape),
                RegionAttributes{std::move(starts), std::move(steps)});
}

Value narrow(Value x, int axis, const Size& start, const Size& length, const Size& step) {
  Shape shape = with_size(x, axis, length);
  Shape starts(x.rank(), 0);
  Shape steps(x.rank(), 1);
  starts[axis] = start;
  steps[axis] = step;
  return slice(x, std::move(starts), std::move(steps), std::move(shape));
}

Value window(Value x, int axis, const Size& count, const Size& length, const Size& step,
             const Size& dilation) {
  Shape shape = with_size(x, axis, count);
  shape.push_back(length);
  return derive(Primitive::Window, {x}, std::move(shape), WindowAttributes{axis, step, dilation});
}

Value insert(Value base, Value part, Shape starts, Shape steps) {
  if (part.node().type == base.node().type && starts == Shape(base.rank(), 0)) return part;
  return derive(Primitive::Insert, {base, part}, base.shape(),
                RegionAttributes{std::move(starts), std::move(steps)});
}

Value pad(Value x, const Shape& before, const Shape& after, Number filler) {
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] = before.at(axis) + shape[axis] + after.at(axis);
  }
  return insert(constant(*x.graph, {x.dtype(), shape}, filler), x, before, Shape(x.rank(), 1));
}

Value concatenate(std::span<const Value> pieces, int axis) {
  if (pieces.empty()) fail(ErrorKind::Invalid, "there is nothing to concatenate");
  if (pieces.size() == 1) return pieces[0];
  Size length;
  for (const Value piece : pieces)
    length = length + (axis >= 0 && axis < piece.rank() ? piece.size(axis) : 0);
  return derive(Primitive::Concatenate, {pieces.begin(), pieces.end()},
                with_size(pieces[0], axis, length), AxisAttributes{axis});
}

Value gather(Value x, std::vector<Value> indices) {
  Shape shape = broadcast_together(indices);
  indices.insert(indices.begin(), x);
  return derive(Primitive::Gather, indices, std::move(shape));
}

Value scatter(Value base, Value updates, std::vector<Value> indices,
              std::optional<Primitive> combiner) {
  indices.insert(indices.begin(), updates);
  broadcast_together(indices);
  indices.insert(indices.begin(), base);
  return derive(Primitive::Scatter, indices, base.shape(), ScatterAttributes{combiner});
}

Value reduce(Value x, Primitive combiner, Axes axes) {
  if (axes.empty()) return x;
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (const int axis : axes) shape.at(axis) = 1;
  return derive(Primitive::Reduce, {x}, std::move(shape),
                ReduceAttributes{std::move(axes), combiner});
}

Value mean(Value x, const Axes& axes) {
  const Value total = sum(x, axes);
  Size count = 1;
  for (const int axis : axes) count = count * x.size(axis);
  return total / cast(size_value(*x.graph, count), x.dtype());
}

Value estimated_sum(Value estimate, Value terms) {
  return derive(Primitive::EstimatedSum, {estimate, terms}, estimate.shape());
}

Value scan(Value x, Primitive combiner, int axis) {
  return derive(Primitive::Scan, {x}, x.shape(), ScanAttributes{axis, combiner});
}

Value argsort(Value x, int axis, bool descending, const Size& count) {
  return add_node(*x.graph, Primitive::ArgSort, {&x, 1}, {DType::Int64, with_size(x, axis, count)},
                  SortAttributes{axis, descending});
}

Value matmul(Value a, Value b) {
  std::vector<Value> operands = {a, b};
  Shape shape = broadcast_matrices(operands);
  shape.push_back(a.size(a.rank() - 2));
  shape.push_back(b.size(b.rank() - 1));
  return derive(Primitive::MatMul, operands, std::move(shape), MatMulAttributes{});
}

Value convolution(Value image, Value weights, const ConvolutionSteps& steps) {
  const Shape in = image.shape();
  const Shape taps = weights.shape();
  Shape shape = {in.at(0), taps.at(0)};
  for (std::size_t i = 0; i < steps.strides.size(); ++i) {
    const Size padded = steps.padding_before.at(i) + in.at(i + 2) + steps.padding_after.at(i);
    const Size reach = steps.dilations.at(i) * (taps.at(i + 2) - 1) + 1;
    shape.push_back((padded - reach) / steps.strides[i] + 1);
  }
  return derive(
      Primitive::Convolution, {image, weights}, std::move(shape),
      ConvolutionAttributes{steps.strides, steps.padding_before, steps.dilations, steps.groups});
}

namespace {

// `per_score` has the bias and the mask, where there are such.
Value attend(std::vector<Value> operands, std::initializer_list<std::optional<Value>> per_score,
             const AttentionAttributes& attributes) {
  Shape shape = broadcast_matrices(operands);
  const int rows = operands[0].rank() - 2;
  shape.insert(shape.end(), {operands[0].size(rows), operands[1].size(rows)});
  for (const std::optional<Value>& operand : per_score) {
    if (operand) operands.push_back(broadcast(*operand, shape));
  }
  shape.back() = operands[2].size(rows + 1);
  return derive(Primitive::Attention, operands, std::move(shape), attributes);
}

}  // namespace

Value attention(Value query, Value key, Value value, std::optional<Value> bias, double scale,
                bool causal) {
  return attend({query, key, value}, {bias},
                {scale, causal ? Causality::InBlocks : Causality::None, bias.has_value()});
}

Value written_attention(Value query, Value key, Value value, std::optional<Value> bias,
                        std::optional<ScoreMask> mask, double scale) {
  return attend({query, key, value}, {bias, mask ? std::optional(mask->hidden) : std::nullopt},
                {.scale = scale,
                 .has_bias = bias.has_value(),
                 .has_mask = mask.has_value(),
                 .filler = mask ? mask->filler : 0,
                 .is_safe = false});
}

std::vector<Value> attention_gradients(Value output, Value upstream) {
  const Node node = output.node();
  if (node.primitive != Primitive::Attention) {
    fail(ErrorKind::Invalid, "attention_gradients needs an attention, not {}",
         facts(node.primitive).name);
  }
  std::vector<Value> operands;
  for (const NodeId id : node.operands) operands.push_back({output.graph, id});
  operands.insert(operands.end(), {output, upstream});
  return add_node_with_results(
      *output.graph, Primitive::AttentionGradient, operands,
      {operands[0].node().type, operands[1].node().type, operands[2].node().type}, node.attributes);
}

Value softmax(Value x, int axis) {
  return derive(Primitive::Softmax, {x}, x.shape(), AxisAttributes{axis});
}

Value log_softmax(Value x, int axis) {
  return derive(Primitive::LogSoftmax, {x}, x.shape(), AxisAttributes{axis});
}

Value normalize(Value x, Axes axes, Operand epsilon) {
  const Value small =
      epsilon.is_value() ? epsilon.value() : constant(*x.graph, {x.dtype(), {}}, epsilon.number());
  std::ranges::sort(axes);
  return derive(Primitive::Normalize, {x, small}, x.shape(), NormalizeAttributes{std::move(axes)});
}

// The variance is taken about the mean, which stays accurate when the mean is large.
//
// Several axes, such as channels and pixels, need not make one run in memory. So each position on
// the first gets its own mean and variance, and these few are combined:
// variance = mean(own variance + (own mean - mean)^2).
Moments moments(Value x, const Axes& axes) {
  const bool in_parts = axes.size() > 1;
  const Axes inner(axes.begin() + (in_parts ? 1 : 0), axes.end());
  const Value own_mean = mean(x, inner);
  const Value centred = x - own_mean;
  const Value own_variance = mean(centred * centred, inner);
  if (!in_parts) return {own_mean, own_variance};
  const Value whole_mean = mean(own_mean, {axes[0]});
  const Value shift = own_mean - whole_mean;
  return {whole_mean, mean(own_variance + shift * shift, {axes[0]})};
}

}  // namespace firesteel
