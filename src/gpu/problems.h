// What the vendor's libraries are asked to compute. The compiler states a problem in symbolic
// sizes, and a plan carries it as a list of formulas, in the order of `for_each_number`.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace firesteel::gpu {

// Strides and the offset count elements.
template <typename Number, std::size_t kRank>
struct Operand {
  Number buffer = -1;  // Its position among the step's, or -1 for none.
  Number offset = 0;
  std::array<Number, kRank> strides{};

  void for_each_number(const auto& visit) {
    visit(buffer);
    visit(offset);
    for (Number& stride : strides) visit(stride);
  }
};

// result[b, i, j] = addend[b, i, j] + the sum over k of left[b, i, k] * right[b, k, j]
template <typename Number>
struct MatrixProduct {
  static constexpr std::string_view kRoutine = "cuBLASLt";

  Number dtype = 0;  // Of all four. 16-bit floats are summed in float32.
  Number batch = 1;
  Number rows = 1;
  Number columns = 1;
  Number depth = 1;
  Operand<Number, 3> left;
  Operand<Number, 3> right;
  Operand<Number, 3> addend;
  Operand<Number, 3> result;

  void for_each_number(const auto& visit) {
    for (Number* const number : {&dtype, &batch, &rows, &columns, &depth}) visit(*number);
    for (auto* const operand : {&left, &right, &addend, &result}) operand->for_each_number(visit);
  }
};

// As in ir/graph/ops.h, always along three axes. One with fewer has sizes of 1 in the first.
template <typename Number>
struct Convolution {
  static constexpr std::string_view kRoutine = "cuDNN";
  static constexpr std::size_t kAxes = 3;
  static constexpr std::size_t kRank = 2 + kAxes;

  Number dtype = 0;
  std::array<Number, kRank> image_shape;
  std::array<Number, kRank> filter_shape;
  std::array<Number, kRank> result_shape;
  std::array<Number, kAxes> steps;
  std::array<Number, kAxes> padding_before;
  std::array<Number, kAxes> dilations;
  Operand<Number, kRank> image;
  Operand<Number, kRank> filters;
  Operand<Number, kRank> result;

  void for_each_number(const auto& visit) {
    visit(dtype);
    for (auto* const shape : {&image_shape, &filter_shape, &result_shape}) {
      for (Number& size : *shape) visit(size);
    }
    for (auto* const list : {&steps, &padding_before, &dilations}) {
      for (Number& number : *list) visit(number);
    }
    for (auto* const operand : {&image, &filters, &result}) operand->for_each_number(visit);
  }
};

}  // namespace firesteel::gpu
