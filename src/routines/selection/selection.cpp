// What the operators with a size from data need beside the primitives.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "routines/routine.h"
#include "routines/selection/pool_rows.h"
#include "support/mask_blocks.h"

namespace firesteel::routines {
namespace {

std::span<const std::uint8_t> block_of(const RoutineCall& call, std::int64_t block) {
  const std::int64_t first = block * kMaskBlock;
  return {call.tensor<const std::uint8_t>(0) + first,
          static_cast<std::size_t>(std::min(kMaskBlock, call.arguments[0] - first))};
}

// Tensors: a mask; how many elements are true in each block. Argument: its length.
std::int32_t count_true(const RoutineCall& call) {
  for (std::int64_t block = call.first_task; block < call.task_limit; ++block) {
    std::uint16_t count = 0;
    for (const std::uint8_t element : block_of(call, block)) count += element != 0 ? 1 : 0;
    call.tensor<std::int64_t>(1)[block] = count;
  }
  return 0;
}

using Offsets = std::array<std::uint16_t, kMaskBlock>;

// It branches only to skip false words, as no predictor can follow single elements.
std::int64_t list_true(std::span<const std::uint8_t> mask, Offsets& offsets) {
  std::size_t count = 0;
  const auto visit = [&](std::size_t i) {
    offsets[count] = static_cast<std::uint16_t>(i);
    count += mask[i] != 0 ? 1 : 0;
  };
  std::size_t i = 0;
  for (std::array<std::uint64_t, 2> words{}; i + sizeof(words) <= mask.size(); i += sizeof(words)) {
    std::memcpy(words.data(), &mask[i], sizeof(words));
    if ((words[0] | words[1]) == 0) continue;
    for (std::size_t k = 0; k < sizeof(words); ++k) visit(i + k);
  }
  for (; i < mask.size(); ++i) visit(i);
  return static_cast<std::int64_t>(count);
}

// Leaves the remainders of rising `positions` in their place.
void divide_rising(std::span<std::int64_t> positions, std::int64_t divisor,
                   std::int64_t* quotients) {
  std::int64_t quotient = 0;
  for (std::int64_t& position : positions) {
    if (position >= (quotient + 1) * divisor) quotient = position / divisor;
    *quotients++ = quotient;
    position -= quotient * divisor;
  }
}

// Tensors: a mask, the running sum of count_true; the coordinates as [rank, count].
// Arguments: the mask's length, the count, the rank, the sizes.
std::int32_t locate_true(const RoutineCall& call) {
  const std::int64_t total = call.arguments[1];
  const std::int64_t rank = call.arguments[2];
  const auto* const ends = call.tensor<const std::int64_t>(1);
  Offsets
      offsets;  // NOLINT(cppcoreguidelines-pro-type-member-init): list_true writes what is read.
  for (std::int64_t block = call.first_task; block < call.task_limit; ++block) {
    const std::int64_t first = block == 0 ? 0 : ends[block - 1];
    if (ends[block] == first) continue;
    // Another thread may have written to the mask since it was counted.
    const std::int64_t count = std::min(list_true(block_of(call, block), offsets), total - first);
    std::int64_t* row = call.tensor<std::int64_t>(2) + ((rank - 1) * total) + first;
    for (std::int64_t k = 0; k < count; ++k) row[k] = (block * kMaskBlock) + offsets[k];
    for (std::int64_t axis = rank - 1; axis > 0; --axis, row -= total)
      divide_rising({row, static_cast<std::size_t>(count)}, call.arguments[3 + axis], row - total);
  }
  return 0;
}

// Tensors: the repeats; each one's position, that often. Arguments: their lengths.
std::int32_t repeat_positions(const RoutineCall& call) {
  constexpr std::int32_t kNegative = 1;
  constexpr std::int32_t kOtherSum = 2;
  auto* next = call.tensor<std::int64_t>(1);
  std::int64_t room = call.arguments[1];
  for (std::int64_t i = 0; i < call.arguments[0]; ++i) {
    const std::int64_t repeats = call.tensor<const std::int64_t>(0)[i];
    if (repeats < 0) return kNegative;
    if (repeats > room) return kOtherSum;
    next = std::fill_n(next, repeats, i);
    room -= repeats;
  }
  return room == 0 ? 0 : kOtherSum;
}

constexpr int kDigitBits = 11;  // The counts of a digit's values then fit in the first cache.
constexpr std::size_t kDigitValues = std::size_t{1} << kDigitBits;

// A radix sort of `order`, with only as many passes as the spread of the keys needs.
void sort_by_digits(std::span<const std::int64_t> keys, std::span<std::int64_t> order) {
  const auto [least, most] = std::ranges::minmax(keys);
  const auto distance = [first = least](std::int64_t key) {
    return static_cast<std::uint64_t>(key) - static_cast<std::uint64_t>(first);
  };
  // A copy, since the counts hold only while no other thread writes to the keys.
  std::vector<std::uint64_t> distances(keys.size());
  std::ranges::transform(keys, distances.begin(), distance);
  std::vector<std::int64_t> spare(order.size());
  std::span<std::int64_t> from = order;
  std::span<std::int64_t> to = spare;
  for (int shift = 0; std::cmp_less(shift, std::bit_width(distance(most))); shift += kDigitBits) {
    const auto digit = [shift](std::uint64_t key) { return (key >> shift) % kDigitValues; };
    std::array<std::size_t, kDigitValues> next{};
    for (const std::uint64_t key : distances) ++next[digit(key)];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), std::size_t{0});
    for (const std::int64_t position : from) to[next[digit(distances[position])]++] = position;
    std::swap(from, to);
  }
  if (from.data() != order.data()) std::ranges::copy(from, order.begin());
}

// Tensors: int64 keys as [rows, width]; the rows' positions in a stable lexicographic order.
// Arguments: rows, width.
std::int32_t sort_rows(const RoutineCall& call) {
  const std::int64_t width = call.arguments[1];
  const auto* const keys = call.tensor<const std::int64_t>(0);
  const std::span order(call.tensor<std::int64_t>(1), call.arguments[0]);
  std::iota(order.begin(), order.end(), std::int64_t{0});
  if (width == 1 && order.size() >= kDigitValues / 8) {
    sort_by_digits({keys, order.size()}, order);
    return 0;
  }
  std::ranges::sort(order, [&](std::int64_t a, std::int64_t b) {
    const std::int64_t* const row = keys + (a * width);
    const auto [own, other] = std::mismatch(row, row + width, keys + (b * width));
    return own == row + width ? a < b : *own < *other;
  });
  return 0;
}

}  // namespace

FIRESTEEL_ROUTINE(count_true, count_true)
FIRESTEEL_ROUTINE(locate_true, locate_true)
FIRESTEEL_ROUTINE(pool_rows, pool_rows)
FIRESTEEL_ROUTINE(repeat_positions, repeat_positions)
FIRESTEEL_ROUTINE(sort_rows, sort_rows)

std::span<const Routine> selection_routines() {
  static constexpr std::array kRoutines = {
      Routine{"count_true", firesteel_routine_count_true},
      Routine{"locate_true", firesteel_routine_locate_true},
      Routine{"pool_rows", firesteel_routine_pool_rows},
      Routine{"repeat_positions", firesteel_routine_repeat_positions},
      Routine{"sort_rows", firesteel_routine_sort_rows},
  };
  return kRoutines;
}

}  // namespace firesteel::routines
