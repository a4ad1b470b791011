// What a paired product must know of its operands: see ir/graph/pairing.h. Every model would
// compile these passes anew for each of its widths, so they are written once, here.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "routines/routine.h"

namespace firesteel::routines {
namespace {

// (|x|^2 + |w|^2) / 2 may be at most this many times the sum of |x w|. For independent normal
// numbers it is 1.6 times.
constexpr float kMostContrast = 512;
// The weights' cap, as a share of their column's root mean square. A row's cap is all of its own.
constexpr float kCapOfWeights = 1.0F / 16;
// Within this factor of 1, no square or scale comes near the ends of float32.
constexpr float kWidestRange = 0x1p30F;
constexpr float kNever = std::numeric_limits<float>::infinity();
constexpr float kRootOfTwo = std::numbers::sqrt2_v<float>;

constexpr int kPeriod = 6;
constexpr int kLanes = 16;
// So many vectors hold whole periods.
constexpr int kVectors = 3;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  Lanes all;
};

// Of the product of term k and the next. Opposite signs keep the sum small where all are positive.
constexpr std::array<float, std::size_t{kVectors} * kLanes> kSigns = [] {
  std::array<float, std::size_t{kVectors} * kLanes> signs{};
  for (std::size_t k = 0; k < signs.size(); k += kPeriod / 2)
    signs.at(k) = k % kPeriod == 0 ? 1 : -1;
  return signs;
}();

bool is_in_range(float size) { return size >= 1 / kWidestRange && size <= kWidestRange; }

// No vector passes by value, as the way that it does depends on the instructions in use.
const Unaligned& lanes_at(const float* x) { return *reinterpret_cast<const Unaligned*>(x); }
Unaligned& lanes_at(float* x) { return *reinterpret_cast<Unaligned*>(x); }

[[gnu::always_inline]] inline float total_of(const std::array<Lanes, kVectors>& sums) {
  const Lanes all = sums[0] + sums[1] + sums[2];
  const auto eight = __builtin_shufflevector(all, all, 0, 1, 2, 3, 4, 5, 6, 7) +
                     __builtin_shufflevector(all, all, 8, 9, 10, 11, 12, 13, 14, 15);
  const auto four = __builtin_shufflevector(eight, eight, 0, 1, 2, 3) +
                    __builtin_shufflevector(eight, eight, 4, 5, 6, 7);
  return (four[0] + four[2]) + (four[1] + four[3]);
}

// Calls `visit` with the first element of each whole vector, and its number within kVectors.
[[gnu::always_inline]] inline void for_each_vector(std::int64_t length, const auto& visit) {
  constexpr std::int64_t kStep = std::int64_t{kVectors} * kLanes;
  std::int64_t k = 0;
  for (; k + kStep <= length; k += kStep) {
    visit(k, 0);
    visit(k + kLanes, 1);
    visit(k + (2 * kLanes), 2);
  }
  if (k + kLanes <= length) visit(k, 0);
  if (k + (2 * kLanes) <= length) visit(k + kLanes, 1);
}

[[gnu::always_inline]] inline void add_capped(Lanes& sum, const float* first, const Lanes& cap) {
  const Lanes x = lanes_at(first).all;
  const Lanes magnitude = x < -x ? -x : x;
  sum += magnitude < cap ? magnitude : cap;
}

// Operands: rows, and for each matrix of weights its size and its least need.
// Arguments: the depth, how many rows in turn go with one matrix, and how many matrices there are.
[[gnu::always_inline]] inline void scale_rows(const RoutineCall& call) {
  const std::int64_t depth = call.arguments[0];
  const std::int64_t whole = depth / kLanes * kLanes;
  const std::int64_t paired = depth / kPeriod * kPeriod;
  for (std::int64_t row = call.first_task; row < call.task_limit; ++row) {
    const float* const x = call.tensor<float>(0) + (row * depth);
    const float* const next = row + 1 < call.task_limit ? x + depth : x;
    float* const scaled = call.tensor<float>(2) + (row * depth);
    std::array<Lanes, kVectors> sums{};
    for_each_vector(depth, [&](std::int64_t k, int i) {
      sums[i] += lanes_at(x + k).all * lanes_at(x + k).all;
      // Other cores hold these lines, so they are asked for while the sums are found.
      __builtin_prefetch(scaled + k, 1);
    });
    float squares = total_of(sums);
    for (std::int64_t k = whole; k < depth; ++k) squares += x[k] * x[k];
    const float size = std::sqrt(squares / static_cast<float>(depth));

    sums = {};
    for_each_vector(paired - 1, [&](std::int64_t k, int i) {
      __builtin_prefetch(next + k, 0, 2);
      sums[i] += lanes_at(x + k).all * lanes_at(&kSigns[std::size_t{kLanes} * i]).all *
                 lanes_at(x + k + 1).all;
    });
    float pair_sum = total_of(sums);
    for (std::int64_t k = ((paired - 1) / kLanes * kLanes + 2) / 3 * 3; k < paired; k += 3) {
      pair_sum += kSigns[k % kPeriod] * x[k] * x[k + 1];
    }

    // The last few elements could only add to it.
    sums = {};
    const Lanes cap = size + Lanes{};
    for_each_vector(depth, [&](std::int64_t k, int i) { add_capped(sums[i], x + k, cap); });
    const float spread = is_in_range(size) ? total_of(sums) / size : -1;

    // A row that no column pairs with stays as it is, and so gets exactly the plain product.
    const std::int64_t matrix =
        call.arguments[2] == 1 ? 0 : row / call.arguments[1] % call.arguments[2];
    const float* const weights = call.tensor<float>(1) + (2 * matrix);
    constexpr std::uint32_t kExponent = 0x7f800000;
    const float scale =
        spread >= weights[1]
            ? std::bit_cast<float>(std::bit_cast<std::uint32_t>(weights[0] / size * kRootOfTwo) &
                                   kExponent)
            : 1;
    for_each_vector(depth, [&](std::int64_t k, int) {
      lanes_at(scaled + k).all = lanes_at(x + k).all * scale;
    });
    for (std::int64_t k = whole; k < depth; ++k) scaled[k] = x[k] * scale;
    call.tensor<float>(3)[row] = pair_sum * scale * scale;
    call.tensor<float>(4)[row] = spread;
    call.tensor<float>(5)[row] = 1 / scale;
  }
}

// Operand: panels, each a task. Results for each column: its pair sum, its root mean square, and
// by how much its weights fall short of their cap. Arguments: the depth and the width.
[[gnu::always_inline]] inline void measure_columns(const RoutineCall& call) {
  const std::int64_t depth = call.arguments[0];
  const std::int64_t width = call.arguments[1];
  for (std::int64_t panel = call.first_task; panel < call.task_limit; ++panel) {
    for (std::int64_t column = 0; column < width; column += kLanes) {
      const float* const first = call.tensor<float>(0) + (panel * depth * width) + column;
      const auto row = [&](std::int64_t k) -> const Unaligned& {
        return lanes_at(first + (k * width));
      };
      const auto result = [&](int i) { return call.tensor<float>(i) + (panel * width) + column; };
      Lanes squares{};
      for (std::int64_t k = 0; k < depth; ++k) squares += row(k).all * row(k).all;
      Lanes pairs{};
      for (std::int64_t k = 0; k + kPeriod <= depth; k += kPeriod) {
        pairs += (row(k).all * row(k + 1).all) - (row(k + 3).all * row(k + 4).all);
      }
      Lanes sizes{};
      for (int i = 0; i < kLanes; ++i) sizes[i] = std::sqrt(squares[i] / static_cast<float>(depth));
      const Lanes caps = sizes * kCapOfWeights;
      Lanes capped{};
      for (std::int64_t k = 0; k < depth; ++k) add_capped(capped, first + (k * width), caps);
      lanes_at(result(1)).all = pairs;
      lanes_at(result(2)).all = sizes;
      lanes_at(result(3)).all = static_cast<float>(depth) - (capped / caps);
    }
  }
}

// Operands: the last two of those results, for a matrix in each task. Results: the spread that each
// column needs; the matrix's size and least need. Arguments: the depth, the columns, and those with
// the padding.
std::int32_t find_needs(const RoutineCall& call) {
  const auto depth = static_cast<float>(call.arguments[0]);
  const std::int64_t columns = call.arguments[1];
  for (std::int64_t matrix = call.first_task; matrix < call.task_limit; ++matrix) {
    const float* const sizes = call.tensor<float>(0) + (matrix * call.arguments[2]);
    const float* const holes = call.tensor<float>(1) + (matrix * call.arguments[2]);
    float* const needs = call.tensor<float>(2) + (matrix * columns);
    double total = 0;
    for (std::int64_t i = 0; i < columns; ++i) total += sizes[i];
    const auto size = static_cast<float>(total / static_cast<double>(columns));
    for (std::int64_t i = 0; i < columns; ++i) {
      // A scaled row may be a factor of sqrt(2) further from the column's size.
      const float ratio = std::max(sizes[i] / size, size / sizes[i]) * kRootOfTwo;
      const float margin = (ratio + (1 / ratio)) / 2 * depth / kCapOfWeights / kMostContrast;
      needs[i] = is_in_range(sizes[i]) && is_in_range(size) ? holes[i] + margin : kNever;
    }
    call.tensor<float>(3)[2 * matrix] = size;
    call.tensor<float>(3)[(2 * matrix) + 1] = *std::min_element(needs, needs + columns);
  }
  return 0;
}

#ifdef __x86_64__
template <void (*Body)(const RoutineCall&)>
[[gnu::target("avx512f,fma,prfchw"), gnu::flatten]] void with_avx512(const RoutineCall& call) {
  Body(call);
}
#endif

// Only CPUs with the widest vectors pair. Others run these in tests.
template <void (*Body)(const RoutineCall&)>
std::int32_t run(const RoutineCall& call) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) {
    with_avx512<Body>(call);
    return 0;
  }
#endif
  Body(call);
  return 0;
}

}  // namespace

FIRESTEEL_ROUTINE(scale_rows, run<scale_rows>)
FIRESTEEL_ROUTINE(measure_columns, run<measure_columns>)
FIRESTEEL_ROUTINE(find_needs, find_needs)

std::span<const Routine> pairing_routines() {
  static constexpr std::array kRoutines = {
      Routine{"scale_rows", firesteel_routine_scale_rows},
      Routine{"measure_columns", firesteel_routine_measure_columns},
      Routine{"find_needs", firesteel_routine_find_needs}};
  return kRoutines;
}

}  // namespace firesteel::routines
