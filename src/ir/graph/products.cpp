#include "ir/graph/products.h"

#include <utility>
#include <vector>

#include "ir/graph/shaping.h"

namespace firesteel {
namespace {

// Each of the axis's equal parts is padded by itself.
Value padded_to_multiple(Value x, int axis, std::int64_t parts, int multiple) {
  const Size length = x.size(axis) / parts;
  const Size padded = ceil_divide(length, multiple) * multiple;
  if (padded == length) return x;
  const Value by_part = shaping::regroup(x, axis, axis + 1, {parts, length});
  Shape after(by_part.rank());
  after[axis + 1] = padded - length;
  return shaping::merge_axes(pad(by_part, Shape(by_part.rank()), after, std::int64_t{0}), axis,
                             axis + 2);
}

Value with_operands(Node product, std::vector<Value> operands, const ProductFormat& format,
                    DType sums) {
  if (product.primitive == Primitive::MatMul) {
    for (Value& operand : operands) {
      Shape batched = product.type.shape;
      for (const int axis : summed_axes(product)) batched[axis] = operand.size(axis);
      operand = broadcast(operand, batched);
    }
  }
  set_format(product.attributes, format);
  return add_node(*operands[0].graph, product.primitive, operands, {sums, product.type.shape},
                  std::move(product.attributes));
}

}  // namespace

std::array<int, 2> summed_axes(const Node& product) {
  if (product.primitive == Primitive::Convolution) return {1, 1};
  return {product.type.rank() - 1, product.type.rank() - 2};
}

std::int64_t groups_of(const Node& product) {
  return product.primitive == Primitive::MatMul ? 1 : product.get<ConvolutionAttributes>().groups;
}

Value narrow_product(Node product, Value left, Value right, const Dot& dot) {
  const auto [left_axis, right_axis] = summed_axes(product);
  left = padded_to_multiple(left, left_axis, groups_of(product), dot.length);
  right = padded_to_multiple(right, right_axis, 1, dot.length);
  return with_operands(std::move(product), {left, right},
                       {.instruction = dot.name, .dot_length = dot.length},
                       is_float(dot.right) ? DType::Float32 : DType::Int32);
}

Value grouped_product(Node product, Grouped left, Grouped right, const Dot& dot) {
  const auto [left_axis, right_axis] = summed_axes(product);
  const Size groups = left.scales.size(left_axis);
  const Size length = left.numbers.size(left_axis) / groups;
  const ProductFormat format{
      .group = static_cast<int>(length.constant()),
      .left_zero = left.zero,
      .right_zero = right.zero,
      .has_nibbles = right.numbers.size(right_axis) != left.numbers.size(left_axis),
      .instruction = dot.name,
      .dot_length = dot.length};
  const auto sums_of = [&](const Grouped& side, int axis) {
    const Value by_group = shaping::regroup(side.numbers, axis, axis + 1, {groups, length});
    const Value sums = sum(cast(by_group, DType::Int32), {axis + 1});
    return cast(reshape(sums, side.scales.shape()), kDtypeOfGroupSums);
  };
  std::vector<Value> operands = {left.numbers, right.numbers, left.scales, right.scales};
  if (left.zero != 0) operands.push_back(sums_of(right, right_axis));
  if (right.zero != 0) operands.push_back(sums_of(left, left_axis));
  return with_operands(std::move(product), std::move(operands), format, DType::Float32);
}

}  // namespace firesteel
