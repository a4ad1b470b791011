// A product in groups is the ordinary one of the numbers that its operands stand for.
#include <array>

#include "ir/graph/products.h"
#include "ir/reference/evaluate_step.h"

namespace firesteel::reference {
namespace {

Array unpack_nibbles(const Array& bytes, int axis, int group) {
  Integers shape = bytes.shape;
  shape[axis] *= 2;
  Array numbers = Array::zeros(DType::UInt8, shape);
  const int half = group / 2;
  for_each_index(shape, [&](Integers index, std::int64_t position) {
    const bool is_high = index[axis] % group >= half;
    index[axis] = (index[axis] / group * half) + (index[axis] % half);
    const auto byte = std::get<std::int64_t>(bytes.get(bytes.position_of(index)));
    numbers.set(position, is_high ? byte / 16 : byte % 16);
  });
  return numbers;
}

Array dequantize(const Array& numbers, const Array& scales, int axis, int group, int zero) {
  Array values = Array::zeros(DType::Float64, numbers.shape);
  for_each_index(numbers.shape, [&](Integers index, std::int64_t position) {
    index[axis] /= group;
    values.set(position, (as_double(numbers.get(position)) - zero) *
                             as_double(scales.get(scales.position_of(index))));
  });
  return values;
}

}  // namespace

void grouped_product(const Step& step, Array& result) {
  const ProductFormat format = format_in(step.node.attributes);
  const auto [left_axis, right_axis] = summed_axes(step.node);
  const Array left =
      dequantize(step.operand(0), step.operand(2), left_axis, format.group, format.left_zero);
  const Array right =
      dequantize(format.has_nibbles ? unpack_nibbles(step.operand(1), right_axis, format.group)
                                    : step.operand(1),
                 step.operand(3), right_axis, format.group, format.right_zero);
  const std::array operands = {&left, &right};
  const bool convolves = step.node.primitive == Primitive::Convolution;
  (convolves ? convolution : matmul)({step.node, operands, step.parameters}, result);
}

}  // namespace firesteel::reference
