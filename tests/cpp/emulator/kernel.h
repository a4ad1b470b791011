// A kernel, decoded.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace firesteel::emulator {

constexpr int kWarp = 32;
// A register of each thread of a warp. Whoever reads one takes as many low bits as its type has.
using Lanes = std::array<std::uint64_t, kWarp>;

// Such as .s32.
struct Type {
  char kind = 'b';  // Or 'u', 's', 'f', 'p' for a predicate, or 'g' for bfloat16.
  int bits = 0;

  // With zeros or with its sign.
  std::uint64_t extend(std::uint64_t value) const {
    const std::uint64_t sign = kind == 's' ? std::uint64_t{1} << (bits - 1) : 0;
    return ((value & (~std::uint64_t{0} >> (64 - bits))) ^ sign) - sign;
  }
};

struct Instruction;
using Operands = std::array<const Lanes*, 4>;
using Lanewise = void (*)(const Instruction& instruction, const Operands& operands, Lanes& result);

struct Instruction {
  enum class Kind : std::uint8_t {
    Lanewise,
    Split,
    Load,
    Store,
    Reduce,
    StartCopy,
    EndGroup,
    WaitForCopies,
    Branch,
    Return,
    // All threads of a warp must reach these together.
    Barrier,
    Shuffle,
    LoadMatrices,
    MultiplyMatrices,
  };

  std::string text;
  std::vector<std::string> name;  // Cut at its dots.
  std::vector<Type> types;
  Kind kind = Kind::Lanewise;
  Lanewise lanewise = nullptr;
  bool is_shared = false;
  int guard = -1;
  bool is_guard_negated = false;
  std::vector<int> results;
  std::vector<int> operands;                            // But for addresses.
  std::vector<std::pair<int, std::int64_t>> addresses;  // A register and a displacement.
  int target = 0;

  bool has(std::string_view modifier) const;
};

struct Kernel {
  // The first registers. The parameters follow.
  enum Special : std::uint8_t { ThreadNumber, BlockNumber, FirstParameter };
  // Any address would do, so that of shared memory is not 0.
  static constexpr std::uint64_t kSharedStart = 1024;

  std::string symbol;
  int parameter_count = 0;
  int most_threads = 1024;
  int register_count = 0;
  std::vector<std::pair<int, std::uint64_t>> constants;
  std::vector<Instruction> instructions;
};

// Null for an instruction that it does not know.
Lanewise find_lanewise(const Instruction& instruction);
float widen(std::uint64_t half, char kind);

}  // namespace firesteel::emulator
