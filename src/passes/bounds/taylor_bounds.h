// Turns a function into the graph that computes its Taylor bounds, after Streeter and Dillon,
// "Automatically Bounding the Taylor Remainder Series". Each value becomes an interval polynomial.
//
//   exp(x), at degree 2   ->   exp(c),  exp(c),  [r(low), r(high)]
//                              with r(y) = (exp(y) - exp(c) - exp(c) (y - c)) / (y - c)^2
#pragma once

#include <cstdint>

#include "ir/graph/graph.h"
#include "passes/bounds/piecewise.h"

namespace firesteel::bounds {

// Time to compile grows with the cube of the degree.
inline constexpr int kMostDegree = 16;
// In a coefficient of any one value: 1 GiB for its two ends.
inline constexpr std::int64_t kMostElements = std::int64_t{1} << 26;

struct Request {
  int degree = 2;  // From 0 to kMostDegree.
  AtKinks at_kinks = AtKinks::InfiniteRemainder;
  // The bounds always hold for exact arithmetic. This adds what the graph's own dtypes may give.
  bool covers_rounding = false;
};

// `function` has static sizes and one output. Its first input is x, of n elements.
//
// The result takes the same inputs, of which x is now the centre, and then the lower and the upper
// end of the trust region, as float64 vectors. It gives the lower and the upper end of each
// coefficient, as float64 [n^k, elements of the output]. At degree 0, that is the range.
//
// Throws Error(Unsupported), with the operator's name, for a node on x that has no rule.
Graph taylor_bounds(const Graph& function, const Request& request);

// Takes points as float64 [n, m], where m is the graph's parameter, the centre as a float64 vector,
// and the outputs of `taylor_bounds`. Gives the lower and the upper bound as float64 [m, outputs].
Graph evaluate_bounds(std::int64_t variables, std::int64_t outputs, int degree);

}  // namespace firesteel::bounds
