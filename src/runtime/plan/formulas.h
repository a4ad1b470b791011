// The sizes of a program as functions of its parameters, in a form that needs no compiler.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace firesteel::runtime {

struct Formula {
  enum class Kind : std::uint8_t {
    Constant,
    Parameter,
    Add,
    Multiply,
    FloorDivide,
    Minimum,
    Maximum,
    // The steps of support/real_bits.h.
    ToReal,
    RealAdd,
    RealMultiply,
    RealDivide,
    RealRoot,
    RealFloor,
    RealCeil,
  };
  Kind kind;
  // The constant, the parameter's position, or the position of an earlier formula.
  std::int64_t left;
  std::int64_t right = 0;
};

// The value of a parameter that has not been found yet, and of the formulas that need it.
constexpr std::int64_t kUnknown = std::numeric_limits<std::int64_t>::min() + 1;

struct Formulas {
  int parameter_count = 0;  // Those that the caller gives.
  std::vector<Formula> list;
  int found_count = 0;  // Those that a run finds, which come after them.

  // The value of every formula, with or without the found parameters. Throws if one overflows.
  std::vector<std::int64_t> evaluate(std::span<const std::int64_t> parameters) const;
  // The same into `values`, whose memory is reused.
  void evaluate(std::span<const std::int64_t> parameters, std::vector<std::int64_t>& values) const;
  // Only those at these positions, which are in rising order.
  void update(std::span<const int> positions, std::span<const std::int64_t> parameters,
              std::vector<std::int64_t>& values) const;
  // For each found parameter, the positions of the formulas that depend on it, in rising order.
  std::vector<std::vector<int>> dependents() const;
};

}  // namespace firesteel::runtime
