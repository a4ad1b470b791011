#include "runtime/c_api/check.h"

#include <bit>
#include <cstring>
#include <vector>

#include "runtime/plan/allocation.h"

namespace firesteel::runtime {
namespace {

// Whole numbers in [low, low + range), and the same in memory of a dtype that holds them.
struct CheckOperand {
  CheckOperand(DType dtype, std::int64_t count, int low, int range)
      : memory(count * byte_size(dtype)) {
    const int bytes = byte_size(dtype);
    auto state = static_cast<std::uint32_t>(count);
    for (std::int64_t i = 0; i < count; ++i) {
      state = (state * 1664525) + 1013904223;
      const int number = numbers.emplace_back(low + static_cast<int>((state >> 16) % range));
      // A bfloat16 is the upper half of a float32.
      const std::int32_t bits =
          is_float(dtype)
              ? std::bit_cast<std::int32_t>(static_cast<float>(number)) >> (32 - 8 * bytes)
              : number;
      std::memcpy(memory.data() + (i * bytes), &bits, bytes);
    }
  }

  std::vector<int> numbers;
  Allocation memory;
};

}  // namespace

// Every sum stays below 2^24, so any order of adding is exact.
bool passes(const Check& check) {
  constexpr std::int64_t kRows = Check::kRows;
  constexpr std::int64_t kColumns = Check::kColumns;
  const std::int64_t depth = check.depth;
  const int scale_range = check.groups > 1 ? 2 : 1;
  const CheckOperand left(check.left, kRows * depth, check.left == DType::UInt8 ? 0 : -128, 256);
  const CheckOperand right(check.right, depth * kColumns, -check.right_bound,
                           2 * check.right_bound);
  const CheckOperand left_scales(DType::Float32, kRows * check.groups, 1, scale_range);
  const CheckOperand right_scales(DType::Float32, check.groups * kColumns, 1, scale_range);

  std::vector<void*> arguments = {left.memory.data(), right.memory.data(),
                                  left_scales.memory.data(), right_scales.memory.data()};
  std::vector<Allocation> prepared;
  for (const PreparedValue& value : check.code.prepared) {
    arguments.push_back(prepared.emplace_back(value.bytes).data());
  }
  Program(check.code.prepare).run(arguments, {}, 1);
  std::vector<float> results(kRows * kColumns);
  arguments.push_back(results.data());
  Program(check.code.main).run(arguments, {}, 1);

  std::vector<float> expected(results.size());
  for (std::int64_t row = 0; row < kRows; ++row) {
    for (std::int64_t k = 0; k < depth; ++k) {
      const std::int64_t group = k * check.groups / depth;
      const int factor = (left.numbers[(row * depth) + k] - check.left_zero) *
                         left_scales.numbers[(row * check.groups) + group];
      for (std::int64_t column = 0; column < kColumns; ++column) {
        expected[(row * kColumns) + column] +=
            static_cast<float>(factor * right.numbers[(k * kColumns) + column] *
                               right_scales.numbers[(group * kColumns) + column]);
      }
    }
  }
  return results == expected;
}

}  // namespace firesteel::runtime
