#include "routines/selection/pool_rows.h"

#include <algorithm>
#include <array>

#include "routines/vision/lanes.h"

namespace firesteel::routines {
namespace {

using Floats = Lanes<float>;

// Rows are seldom in the caches. This many under way hide the wait for memory.
constexpr std::int64_t kRowsAhead = 16;
constexpr std::int64_t kLineFloats = 64 / sizeof(float);
// Beyond these, the hardware follows a row by itself.
constexpr std::int64_t kMostFloatsAhead = 8 * kLineFloats;
constexpr int kSumRegisters = 8;

struct Bags {
  const float* table;
  const std::int64_t* indices;
  const float* factors;
  std::int64_t rows;
  std::int64_t width;
  std::int64_t count;
  std::int64_t padding;

  // Null if it adds nothing.
  const float* row_at(std::int64_t position) const {
    const std::int64_t index = indices[position];
    return index < 0 || index >= rows || index == padding ? nullptr : table + (index * width);
  }

  void prefetch(std::int64_t position) const {
    const float* const row = position < count ? row_at(position) : nullptr;
    if (row == nullptr) return;
    for (std::int64_t i = 0; i < std::min(width, kMostFloatsAhead); i += kLineFloats)
      __builtin_prefetch(row + i);
  }

  float factor_at(std::int64_t position) const {
    return factors == nullptr ? 1.0F : factors[position];
  }

  // Sums `kVectors` vectors of columns, from `column` on.
  template <int kVectors>
  void add_vectors(std::int64_t first, std::int64_t end, std::int64_t column, float* sums) const {
    std::array<Floats::Vector, kVectors> totals{};
    for (std::int64_t position = first; position < end; ++position) {
      if (column == 0) prefetch(position + kRowsAhead);
      const float* const row = row_at(position);
      if (row == nullptr) continue;
      const Floats::Vector factor = Floats::repeat(factor_at(position));
#pragma GCC unroll 8
      for (int i = 0; i < kVectors; ++i)
        totals[i] += factor * Floats::load(row + column + (i * Floats::kCount));
    }
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i)
      Floats::store(sums + column + (i * Floats::kCount), totals[i]);
  }

  void add(std::int64_t first, std::int64_t end, float* sums) const {
    constexpr std::int64_t kBlock = kSumRegisters * Floats::kCount;
    std::int64_t column = 0;
    for (; column + kBlock <= width; column += kBlock)
      add_vectors<kSumRegisters>(first, end, column, sums);
    for (; column + (kBlock / 2) <= width; column += kBlock / 2)
      add_vectors<kSumRegisters / 2>(first, end, column, sums);
    for (; column + Floats::kCount <= width; column += Floats::kCount)
      add_vectors<1>(first, end, column, sums);
    for (; column < width; ++column) {
      float total = 0;
      for (std::int64_t position = first; position < end; ++position) {
        if (const float* const row = row_at(position)) total += factor_at(position) * row[column];
      }
      sums[column] = total;
    }
  }
};

}  // namespace

std::int32_t pool_rows(const RoutineCall& call) {
  const bool has_factors = call.arguments[5] != 0;
  const Bags bags{.table = call.tensor<const float>(0),
                  .indices = call.tensor<const std::int64_t>(1),
                  .factors = has_factors ? call.tensor<const float>(3) : nullptr,
                  .rows = call.arguments[0],
                  .width = call.arguments[1],
                  .count = call.arguments[2],
                  .padding = call.arguments[4]};
  const auto start_of = [&](std::int64_t bag) {
    if (bag >= call.arguments[3]) return bags.count;
    return std::clamp<std::int64_t>(call.tensor<const std::int64_t>(2)[bag], 0, bags.count);
  };
  auto* const sums = call.tensor<float>(has_factors ? 4 : 3);
  for (std::int64_t bag = call.first_task; bag < call.task_limit; ++bag)
    bags.add(start_of(bag), start_of(bag + 1), sums + (bag * bags.width));
  return 0;
}

}  // namespace firesteel::routines
