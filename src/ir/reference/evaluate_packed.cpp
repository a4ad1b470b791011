// A packed product is the ordinary one of the numbers that its words stand for.
#include <array>
#include <bit>

#include "ir/graph/packed_products.h"
#include "ir/reference/evaluate_step.h"

namespace firesteel::reference {
namespace {

Array unpack(const Array& words, std::size_t axis, Packing packing, bool is_left) {
  const int count = numbers_in_a_word(packing);
  const bool is_unsigned = is_left && has_unsigned_left(packing);
  Integers shape = words.shape;
  shape[axis] *= count;
  Array numbers = Array::zeros(has_blocks(packing) ? DType::Float64 : DType::Int64, shape);
  for_each_index(shape, [&](Integers index, std::int64_t position) {
    const auto word_at = [&](std::int64_t place) {
      index[axis] = place;
      return static_cast<std::uint32_t>(std::get<0>(words.get(words.position_of(index))));
    };
    const std::int64_t place = index[axis] / count;
    const std::int64_t shift = index[axis] % count * (32 / count);
    const DType byte = is_unsigned ? DType::UInt8 : DType::Int8;
    const Number number =
        convert(std::int64_t{word_at(place) >> shift}, count == 2 ? DType::Int16 : byte);
    if (!has_blocks(packing)) {
      numbers.set(position, number);
    } else if (place % kWordsInABlock != 0) {
      const std::uint32_t scale = word_at(place - (place % kWordsInABlock));
      numbers.set(position, (as_double(number) - (is_unsigned ? kUnsignedZero : 0)) *
                                std::bit_cast<float>(is_left ? scale : scale & 0xffff0000U));
    }
  });
  return numbers;
}

}  // namespace

void packed_product(const Step& step, Array& result) {
  const bool convolves = step.node.primitive == Primitive::Convolution;
  const std::size_t rank = result.shape.size();
  const Packing packing = format_in(step.node.attributes).packing;
  const Array left = unpack(step.operand(0), convolves ? 1 : rank - 1, packing, true);
  const Array right = unpack(step.operand(1), convolves ? 1 : rank - 2, packing, false);
  const std::array operands = {&left, &right};
  Step plain = step;
  plain.operands = operands;
  (convolves ? convolution : matmul)(plain, result);
}

}  // namespace firesteel::reference
