// Factorisations and solvers: builds the calls of src/routines/linalg, and defines what they mean.
//
// Operands are float64, with any batch axes before the last two. Nothing broadcasts, and nothing
// raises: `info`, an int32 for each matrix, is not zero where a routine has failed. Pivots are
// int32 and LAPACK's: step i swaps row i with row pivots[i] - 1.
#pragma once

#include <cstdint>
#include <string_view>

#include "ir/graph/shaping.h"

namespace firesteel::linalg {

// Starts the message of each fault for which PyTorch raises its LinAlgError.
constexpr std::string_view kMatrixFault = "unsuitable matrix";

enum class Triangle : std::uint8_t { Lower, Upper };
// How many columns an orthogonal factor has: none, min(m, n), or as many as rows.
enum class Basis : std::uint8_t { None, Reduced, Complete };

inline Size rows(Value a) { return a.size(a.rank() - 2); }
inline Size columns(Value a) { return a.size(a.rank() - 1); }
inline Shape batch_of(Value a) { return shaping::sub_shape(a.shape(), 0, a.rank() - 2); }
inline Value transposed(Value a) { return transpose(a, a.rank() - 2, a.rank() - 1); }
inline Value as_row(Value vector) { return shaping::unsqueeze(vector, vector.rank() - 1); }
inline Value as_column(Value vector) { return shaping::unsqueeze(vector, vector.rank()); }
// One number for each matrix, as a matrix of one element.
inline Value as_matrix(Value number) { return as_column(as_column(number)); }
Value block(Value a, const Size& top, const Size& left, const Size& height, const Size& width);

// Each element's row less its column.
Value depth_below_diagonal(Value a);
// With the dtype and the batch of `like`.
Value identity(Value like, const Size& height, const Size& width);
// With zeros elsewhere.
Value triangle(Value a, Triangle kept);
// Likewise, and with ones on the diagonal.
Value unit_triangle(Value a, Triangle kept);
// The symmetric matrix that has the lower triangle of `a`.
Value mirror_lower(Value a);

struct Checked {
  Value value;
  Value info;
};

// a = value value^T, from the lower triangle. `info` is the order of the first minor that is not
// positive.
Checked cholesky(Value a);

// a = P L U, with L below the diagonal of `packed`. `info` is the first zero of U, from 1.
struct Factors {
  Value packed;
  Value pivots;
  Value info;
};
Factors lu(Value a);
// P^T b, or backwards P b. A pivot that is out of range swaps nothing.
Value swap_rows(Value b, Value pivots, bool backwards);

// a^-1 b. The factors have no gradient.
struct Solution {
  Value value;
  Factors factors;
};
Solution solve(Value a, Value b);
Solution invert(Value a);
// It reads only one triangle, but its gradient is that of a full matrix.
Value solve_triangular(Value a, Value b, Triangle read);

struct Determinant {
  Value value;
  Value sign;
  Value logarithm;  // Of the magnitude.
  Value packed;     // As in Factors, without a gradient.
  Value pivots;
};
Determinant determinant(Value a);

// LAPACK's sytrf of the lower triangle, and sytrs, which fails on pivots that sytrf cannot give.
// They have no gradients.
Factors ldl(Value a);
Checked ldl_solve(Value packed, Value pivots, Value b);

// R's diagonal has LAPACK's signs. Without Q, R has min(m, n) rows.
struct Qr {
  Value q;
  Value r;
};
Qr qr(Value a, Basis basis);
// LAPACK's geqrf. It has no gradient.
struct Reflectors {
  Value packed;
  Value factors;
};
Reflectors reflectors(Value a);

// Those from here on fail on a NaN, and give NaN for an infinity. The sign of a vector is
// arbitrary.

// a = u diag(values) v^T, with the values descending.
struct Svd {
  Value u;
  Value values;
  Value v;
  Value info;
};
Svd svd(Value a, Basis basis);

// Singular values up to max(absolute, relative * the largest) count as zero. Each bound has the
// shape of the batch. Only `value` has a gradient, and only with respect to `a`.
struct PseudoInverse {
  Value value;
  Value singular_values;
  Value rank;
  Value info;
};
PseudoInverse pseudo_inverse(Value a, Value absolute, Value relative, bool mirrors_lower);
// u v^T of the SVD.
Checked polar_factor(Value a);

// Of the symmetric matrix with this lower triangle, with the values ascending.
struct Spectrum {
  Value values;
  Value vectors;
  Value info;
};
Spectrum symmetric_eigen(Value a, bool with_vectors);
// Of that matrix too. Negative eigenvalues count as zero.
Checked square_root(Value a);

struct ComplexParts {
  Value real;
  Value imaginary;
};
// In no particular order. The vectors have length 1. An infinity fails too.
struct ComplexSpectrum {
  ComplexParts values;
  ComplexParts vectors;
  Value info;
};
ComplexSpectrum general_eigen(Value a, bool with_vectors);

// It never fails.
Value exponential(Value a);

}  // namespace firesteel::linalg
