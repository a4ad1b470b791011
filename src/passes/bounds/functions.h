// The Taylor series of the functions of one variable, and bounds on their remainders.
#pragma once

#include <cstdint>
#include <vector>

#include "passes/bounds/interval.h"

namespace firesteel::bounds {

struct Function {
  enum Kind : std::uint8_t {
    Exp,
    Expm1,
    Log,
    Log1p,
    Power,
    Sin,
    Cos,
    Atan,
    Tanh,
    Erf,
    Erfc,
    Sigmoid,
    Softplus,
  };
  Kind kind;
  double exponent = 0;  // Of a power.
};

// The function's values on the part of `x` where it has any.
Interval image(Function function, Interval x);

// Terms t with function(y) in the sum of t[k] (y - c)^k, for each c in `centre` and y in `range`.
// The last of the degree + 1 terms bounds the remainder.
std::vector<Interval> series(Function function, Interval centre, Interval range, int degree);

}  // namespace firesteel::bounds
