// Gradients of the routines of ir/graph/linalg.h. Where only a triangle of a symmetric matrix is
// read, the gradient is symmetric all the same, as eager's is.
#include <array>
#include <string_view>
#include <utility>

#include "ir/graph/linalg.h"
#include "passes/autodiff/routine_rules.h"

namespace firesteel::autodiff {
namespace {

using namespace linalg;
using enum Triangle;

// A step whose matrices are the right way round again.
struct MatrixStep {
  const Step& step;
  Upstreams upstreams;

  Value upright(Value x) const { return x.rank() == step.operands[0].rank() ? transposed(x) : x; }
  Value operand(int position) const { return upright(step.operands[position]); }
  Value result(int position) const { return upright(result_of(step, position)); }
  bool has_upstream(int position) const { return upstreams[position].has_value(); }
  Value upstream(int position) const {
    return upright(has_upstream(position) ? *upstreams[position]
                                          : zero_gradient(result_of(step, position)));
  }
  Size argument(int position) const { return step.get<RoutineAttributes>().arguments[position]; }
  void add(int position, Value gradient) const { step.add(position, transposed(gradient)); }
};

// a^T b and a b^T.
Value inner(Value a, Value b) { return matmul(transposed(a), b); }
Value outer(Value a, Value b) { return matmul(a, transposed(b)); }
// b a^-T
Value divide_by_transposed(Value b, Value a, Triangle read) {
  return transposed(solve_triangular(a, transposed(b), read));
}
Value twice_skew(Value a) { return a - transposed(a); }
Value is_diagonal(Value a) { return equal(depth_below_diagonal(a), 0); }
Value largest_magnitude(Value a) {
  return reduce(abs(a), Primitive::Maximum, {a.rank() - 2, a.rank() - 1});
}
// [i, j] is values[j] - values[i].
Value gaps(Value values) { return as_row(values) - as_column(values); }

// Vectors have no gradient where values are repeated or zero. That must not spoil the gradient of
// the values, when the vectors are results that nobody has used, and so get zeros.
Value is_unused(Value upstream) { return largest_magnitude(upstream) <= 0; }
Value divisor_for(Value upstream, Value divisor) {
  return where(is_unused(upstream) & equal(divisor, 0), 1, divisor);
}
Value divide_by_gaps(Value x, Value upstream, Value gaps) {
  return x / where(is_diagonal(gaps), 1, divisor_for(upstream, gaps));
}

// x such that a x + x a = b, for a symmetric `a`.
Value solve_lyapunov(Value a, Value b) {
  const auto [values, vectors, info] = symmetric_eigen(a, true);
  const Value turned = inner(vectors, matmul(b, vectors)) / (as_row(values) + as_column(values));
  return outer(matmul(vectors, turned), vectors);
}

void cholesky_rule(const MatrixStep& step) {
  const Value factor = transposed(step.result(0));
  const Value middle = 0.5 * mirror_lower(matmul(factor, step.upstream(0)));
  step.add(0, divide_by_transposed(solve_triangular(factor, middle, Upper), factor, Upper));
}

// The square part is L U. What lies to its right is L^-1 times, and what lies below is times U^-1.
void lu_rule(const MatrixStep& step) {
  const Value packed = step.result(0);
  const Value g = step.upstream(0);
  const Size k = min(rows(packed), columns(packed));
  const Value lower_transposed = transposed(unit_triangle(block(packed, 0, 0, k, k), Lower));
  const Value upper = triangle(block(packed, 0, 0, k, k), Upper);
  Value of_lower = block(g, 0, 0, k, k);
  Value of_upper = of_lower;
  Value total = zero_gradient(packed);
  const auto place = [&](Value part, const Size& top, const Size& left) {
    total =
        insert(total, part, joined(Shape(part.rank() - 2, 0), {top, left}), Shape(part.rank(), 1));
  };
  if (const Size width = columns(packed) - k; width != 0) {
    const Value right = solve_triangular(lower_transposed, block(g, 0, k, k, width), Upper);
    of_lower = of_lower - outer(right, block(packed, 0, k, k, width));
    place(right, 0, k);
  }
  if (const Size height = rows(packed) - k; height != 0) {
    const Value below = divide_by_transposed(block(g, k, 0, height, k), upper, Upper);
    of_upper = of_upper - inner(block(packed, k, 0, height, k), below);
    place(below, k, 0);
  }
  // Neither half of this depends on the other triangle of its gradient.
  const Value middle = where(depth_below_diagonal(upper) > 0, matmul(lower_transposed, of_lower),
                             outer(of_upper, upper));
  place(divide_by_transposed(solve_triangular(lower_transposed, middle, Upper), upper, Upper), 0,
        0);
  step.add(0, swap_rows(total, step.result(1), true));
}

void swap_rows_rule(const MatrixStep& step) {
  step.add(0, swap_rows(step.upstream(0), step.operand(1), step.argument(3) == 0));
}

void add_to_system(const MatrixStep& step, Value of_right_side) {
  if (step.step.wants(0)) step.add(0, -outer(of_right_side, step.result(0)));
  step.add(1, of_right_side);
}

void solve_rule(const MatrixStep& step) {
  add_to_system(step, solve(transposed(step.operand(0)), step.upstream(0)).value);
}

void solve_triangular_rule(const MatrixStep& step) {
  add_to_system(step, solve_triangular(transposed(step.operand(0)), step.upstream(0),
                                       step.argument(2) == 0 ? Upper : Lower));
}

// As in eager, a determinant that is exactly zero gives no gradient, unless it is the one element.
void determinant_rule(const MatrixStep& step) {
  const Value a = step.operand(0);
  const Value inverse = invert(transposed(a)).value;
  Value total = zero_gradient(a);
  if (step.has_upstream(0)) {
    const Value value = as_matrix(step.result(0));
    const Value is_single = equal(size_value(*a.graph, rows(a)), 1);
    total = as_matrix(step.upstream(0)) *
            where(is_single, 1, where(equal(value, 0), 0, value * inverse));
  }
  step.add(0, step.has_upstream(2) ? total + as_matrix(step.upstream(2)) * inverse : total);
}

// The columns beyond a square part are Q^T times those of the input.
void qr_rule(const MatrixStep& step) {
  const Value a = step.operand(0);
  const Size m = rows(a);
  const Size k = min(m, columns(a));
  const Size rest = columns(a) - k;
  const bool has_q = step.argument(2) != 0;
  const Value q = has_q ? block(step.result(2), 0, 0, m, k) : qr(a, Basis::Reduced).q;
  const Value r = triangle(block(step.result(0), 0, 0, k, k), Upper);
  const Value of_rest = block(step.upstream(0), 0, k, k, rest);
  Value of_q = has_q ? block(step.upstream(2), 0, 0, m, k) : zero_gradient(q);
  if (rest != 0) of_q = of_q + outer(block(a, 0, k, m, rest), of_rest);
  const Value middle = outer(r, block(step.upstream(0), 0, 0, k, k)) - inner(of_q, q);
  Value total = divide_by_transposed(of_q + matmul(q, mirror_lower(middle)), r, Upper);
  if (rest != 0) total = concatenate(std::array{total, matmul(q, of_rest)}, a.rank() - 1);
  if (const Size holds = is_at_most(step.argument(2), k); holds != 1 && step.has_upstream(2)) {
    total = check(total, equal(size_value(*a.graph, holds), 1), ErrorKind::Runtime,
                  "the complete QR of a matrix with more rows than columns is not differentiable");
  }
  step.add(0, total);
}

// As in eager, the vectors that only complete a basis pass no gradient.
void svd_rule(const MatrixStep& step) {
  const Value a = step.operand(0);
  const Size k = min(rows(a), columns(a));
  const auto reduced = [&](Value x) { return block(x, 0, 0, rows(x), k); };
  const bool has_vectors = step.argument(2) != 0;
  const Svd parts = has_vectors
                        ? Svd{reduced(step.result(0)), step.result(1), reduced(step.result(2))}
                        : svd(a, Basis::Reduced);
  Value total = outer(parts.u * as_row(step.upstream(1)), parts.v);
  // For U. That for V is the same of the transpose.
  const auto of_vectors = [&](Value own, Value other, Value g) {
    const Value values = as_row(parts.values);
    const Value within = inner(own, g);
    const Value turn = divide_by_gaps(twice_skew(within), g, gaps(parts.values * parts.values));
    Value result = matmul(own, turn * values);
    if (const Size is_longer = is_less(k, rows(own)); is_longer != 0) {
      const Value leaves_span = equal(size_value(*a.graph, is_longer), 1);
      const Value divisor = where(leaves_span, divisor_for(g, values), 1);
      result = result + where(leaves_span, g - matmul(own, within), 0) / divisor;
    }
    return outer(result, other);
  };
  if (has_vectors && step.has_upstream(0))
    total = total + of_vectors(parts.u, parts.v, reduced(step.upstream(0)));
  if (has_vectors && step.has_upstream(2))
    total = total + transposed(of_vectors(parts.v, parts.u, reduced(step.upstream(2))));
  step.add(0, total);
}

// Golub and Pereyra's formula, which holds while the rank stays.
void pseudo_inverse_rule(const MatrixStep& step) {
  Value a = step.operand(0);
  Value p = step.result(0);
  Value g = step.upstream(0);
  // The square products below have a side of the columns, which had better be the shorter.
  const bool is_wide = rows(a).hint() < columns(a).hint();
  if (is_wide) {
    for (Value* x : {&a, &p, &g}) *x = transposed(*x);
  }
  const Value g_pt = outer(g, p);
  const Value projector = matmul(p, a);
  const Value beyond_range = transposed(g) - matmul(a, transposed(g_pt));
  const Value beyond_rows = transposed(g_pt) - inner(g_pt, projector);
  const Value total = matmul(beyond_range, outer(p, p)) + inner(p, beyond_rows - g_pt);
  step.add(0, is_wide ? transposed(total) : total);
}

void polar_factor_rule(const MatrixStep& step) {
  const Value u = step.result(0);
  const Value g = step.upstream(0);
  const Value stretch = inner(u, step.operand(0));
  const Value within = inner(u, g);
  Value total = matmul(u, solve_lyapunov(stretch, twice_skew(within)));
  if (rows(u) != columns(u))
    total = total + transposed(solve(stretch, transposed(g - matmul(u, within))).value);
  step.add(0, total);
}

void symmetric_eigen_rule(const MatrixStep& step) {
  const bool has_vectors = step.argument(1) != 0;
  const Value vectors =
      has_vectors ? step.result(1) : symmetric_eigen(step.operand(0), true).vectors;
  Value left = vectors * as_row(step.upstream(0));
  if (has_vectors && step.has_upstream(1)) {
    const Value g = step.upstream(1);
    const Value turn = divide_by_gaps(0.5 * twice_skew(inner(vectors, g)), g, gaps(step.result(0)));
    left = left + matmul(vectors, turn);
  }
  step.add(0, outer(left, vectors));
}

void square_root_rule(const MatrixStep& step) {
  const Value g = step.upstream(0);
  step.add(0, solve_lyapunov(step.result(0), 0.5 * (g + transposed(g))));
}

ComplexParts complex_product(ComplexParts a, ComplexParts b) {
  return {matmul(a.real, b.real) - matmul(a.imaginary, b.imaginary),
          matmul(a.real, b.imaginary) + matmul(a.imaginary, b.real)};
}

// The real part of a^-1 b, from a real system of twice the size.
Value real_part_of_solution(ComplexParts a, ComplexParts b) {
  const int last = a.real.rank() - 1;
  const auto stacked = [&](Value top, Value bottom) {
    return concatenate(std::array{top, bottom}, last - 1);
  };
  const Value system =
      concatenate(std::array{stacked(a.real, a.imaginary), stacked(-a.imaginary, a.real)}, last);
  return narrow(solve(system, stacked(b.real, b.imaginary)).value, last - 1, 0, rows(a.real));
}

// V^-H M V^H. M has the values' gradient on its diagonal, and elsewhere that of the vectors in
// their own basis, less what would change their lengths, over the conjugate gaps.
void general_eigen_rule(const MatrixStep& step) {
  const bool has_vectors = step.argument(1) != 0;
  const ComplexParts v = has_vectors ? ComplexParts{step.result(2), step.result(3)}
                                     : general_eigen(step.operand(0), true).vectors;
  const ComplexParts adjoint = {transposed(v.real), -transposed(v.imaginary)};
  ComplexParts middle = {zero_gradient(v.real), zero_gradient(v.real)};
  if (has_vectors && (step.has_upstream(2) || step.has_upstream(3))) {
    const ComplexParts g = {step.upstream(2), step.upstream(3)};
    const Value growth = sum(v.real * g.real + v.imaginary * g.imaginary, {v.real.rank() - 2});
    const ComplexParts turn =
        complex_product(adjoint, {g.real - v.real * growth, g.imaginary - v.imaginary * growth});
    const ComplexParts gap = {gaps(step.result(0)), gaps(step.result(1))};
    const auto divided = [&](Value x) {
      return divide_by_gaps(x, abs(g.real) + abs(g.imaginary),
                            gap.real * gap.real + gap.imaginary * gap.imaginary);
    };
    middle = {divided(turn.real * gap.real - turn.imaginary * gap.imaginary),
              divided(turn.real * gap.imaginary + turn.imaginary * gap.real)};
  }
  middle = {where(is_diagonal(v.real), as_row(step.upstream(0)), middle.real),
            where(is_diagonal(v.real), as_row(step.upstream(1)), middle.imaginary)};
  step.add(0, real_part_of_solution(adjoint, complex_product(middle, adjoint)));
}

// The top right of exp [[a^T, g], [0, a^T]]. Its scale is taken out of `g`, where it would only add
// squarings, each of which costs accuracy.
void exponential_rule(const MatrixStep& step) {
  const Value a = transposed(step.operand(0));
  const Size n = rows(a);
  const int last = a.rank() - 1;
  const Value largest = detach(largest_magnitude(step.upstream(0)));
  const Value scale = where(largest > 0, largest, 1);
  const Value doubled =
      concatenate(std::array{concatenate(std::array{a, step.upstream(0) / scale}, last),
                             concatenate(std::array{zero_gradient(a), a}, last)},
                  last - 1);
  step.add(0, block(exponential(doubled), 0, n, n, n) * scale);
}

using MatrixRule = void (*)(const MatrixStep&);
constexpr std::array<std::pair<std::string_view, MatrixRule>, 14> kMatrixRules = {{
    {"cholesky", cholesky_rule},
    {"determinant", determinant_rule},
    {"general_eigen", general_eigen_rule},
    {"lu", lu_rule},
    {"matrix_exponential", exponential_rule},
    {"matrix_square_root", square_root_rule},
    {"polar_factor", polar_factor_rule},
    {"pseudo_inverse", pseudo_inverse_rule},
    {"qr", qr_rule},
    {"solve", solve_rule},
    {"solve_triangular", solve_triangular_rule},
    {"svd", svd_rule},
    {"swap_rows", swap_rows_rule},
    {"symmetric_eigen", symmetric_eigen_rule},
}};

}  // namespace

bool linalg_rule(const Step& step, Upstreams upstreams) {
  for (const auto& [name, rule] : kMatrixRules) {
    if (name != step.get<RoutineAttributes>().name) continue;
    rule({step, upstreams});
    return true;
  }
  return false;
}

}  // namespace firesteel::autodiff
