// The sizes of a program as functions of its parameters, in a form that needs no compiler.
#pragma once

#include <cstdint>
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

struct Formulas {
  int parameter_count = 0;
  std::vector<Formula> list;

  // The value of every formula. Throws if one overflows.
  std::vector<std::int64_t> evaluate(std::span<const std::int64_t> parameters) const;
  // The same into `values`, whose memory is reused.
  void evaluate(std::span<const std::int64_t> parameters, std::vector<std::int64_t>& values) const;
};

}  // namespace firesteel::runtime
