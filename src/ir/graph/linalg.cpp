#include "ir/graph/linalg.h"

#include <string>
#include <utility>
#include <vector>

#include "ir/graph/control.h"

namespace firesteel::linalg {
namespace {

using shaping::joined;

// About what a routine spends on a matrix, however small.
constexpr std::int64_t kWorkForAMatrix = 300;
// An iteration for vectors takes about this many times the work of an elimination.
constexpr std::int64_t kIterationFactor = 20;
// A task reads all of the triangle, which this many columns repay.
constexpr std::int64_t kColumnsInATask = 128;

// One call. Routines take matrices by columns, and so as transposes. Sizes are those of one member
// of the batch: the routine can rely on them, since each operand is broadcast to its own.
class RoutineBuilder {
 public:
  RoutineBuilder(std::string name, Value first, Shape arguments)
      : graph_(*first.graph), batch_(batch_of(first)) {
    attributes_.name = std::move(name);
    attributes_.arguments = std::move(arguments);
    attributes_.tasks = product(batch_);
    read(first, {rows(first), columns(first)});
  }

  RoutineBuilder& read(Value x, const Shape& sizes) {
    x = broadcast(x, joined(batch_, sizes));
    operands_.push_back(sizes.size() == 2 ? transposed(x) : x);
    return *this;
  }
  RoutineBuilder& write(const Shape& sizes, DType dtype = DType::Float64) {
    results_.push_back({dtype, joined(batch_, Shape(sizes.rbegin(), sizes.rend()))});
    return *this;
  }
  RoutineBuilder& write_integers(const Shape& sizes = {}) { return write(sizes, DType::Int32); }
  RoutineBuilder& split_each_into(const Size& tasks) {
    attributes_.tasks = attributes_.tasks * tasks;
    return *this;
  }

  std::vector<Value> run(const Size& work_for_each) {
    attributes_.work = product(batch_) * (work_for_each + kWorkForAMatrix);
    std::vector<Value> results = routine(graph_, attributes_, operands_, results_);
    for (Value& result : results) {
      if (result.rank() == std::ssize(batch_) + 2) result = transposed(result);
    }
    return results;
  }

 private:
  Graph& graph_;
  Shape batch_;
  RoutineAttributes attributes_;
  std::vector<Value> operands_;
  std::vector<Type> results_;
};

RoutineBuilder on_square(std::string name, Value a, const Shape& arguments = {}) {
  const Size n = rows(a);
  return {std::move(name), broadcast(a, joined(batch_of(a), {n, n})), joined({n}, arguments)};
}

RoutineBuilder on_rectangle(std::string name, Value a, const Shape& arguments = {}) {
  return {std::move(name), a, joined({rows(a), columns(a)}, arguments)};
}

Size shorter_side(Value a) { return min(rows(a), columns(a)); }
Size elimination_work(Value a) { return rows(a) * columns(a) * shorter_side(a); }
Size iteration_work(Value a) { return kIterationFactor * (elimination_work(a) + kWorkForAMatrix); }

Size width_of(Basis basis, Value a, const Size& height) {
  return basis == Basis::Complete ? height : basis == Basis::Reduced ? shorter_side(a) : 0;
}

std::vector<Value> householder(std::string name, Value a, const Size& width) {
  return on_rectangle(std::move(name), a, {width})
      .write({rows(a), columns(a)})
      .write({shorter_side(a)})
      .write({rows(a), width})
      .run(4 * elimination_work(a));
}

}  // namespace

Value block(Value a, const Size& top, const Size& left, const Size& height, const Size& width) {
  return narrow(narrow(a, a.rank() - 2, top, height), a.rank() - 1, left, width);
}

Value depth_below_diagonal(Value a) {
  return shaping::positions(a, a.rank() - 2) - shaping::positions(a, a.rank() - 1);
}

Value identity(Value like, const Size& height, const Size& width) {
  const Value ones = equal(as_column(iota(*like.graph, height)), iota(*like.graph, width));
  return broadcast(cast(ones, like.dtype()), joined(batch_of(like), {height, width}));
}

Value triangle(Value a, Triangle kept) {
  const Value depth = depth_below_diagonal(a);
  return where(kept == Triangle::Lower ? depth >= 0 : depth <= 0, a, 0);
}

Value unit_triangle(Value a, Triangle kept) {
  return where(equal(depth_below_diagonal(a), 0), 1, triangle(a, kept));
}

Value mirror_lower(Value a) { return where(depth_below_diagonal(a) >= 0, a, transposed(a)); }

Checked cholesky(Value a) {
  const Size n = rows(a);
  const auto results = on_square("cholesky", a).write({n, n}).write_integers().run(n * n * n);
  return {results[0], results[1]};
}

Factors lu(Value a) {
  const auto results = on_rectangle("lu", a)
                           .write({rows(a), columns(a)})
                           .write_integers({shorter_side(a)})
                           .write_integers()
                           .run(elimination_work(a));
  return {results[0], results[1], results[2]};
}

Value swap_rows(Value b, Value pivots, bool backwards) {
  const Size count = pivots.shape().back();
  return on_rectangle("swap_rows", b, {count, backwards ? 1 : 0})
      .read(pivots, {count})
      .write({rows(b), columns(b)})
      .run(rows(b) * columns(b))[0];
}

Solution solve(Value a, Value b) {
  const Size n = rows(a);
  const Size k = columns(b);
  const auto results = on_square("solve", a, {k})
                           .read(b, {n, k})
                           .write({n, k})
                           .write({n, n})
                           .write_integers({n})
                           .write_integers()
                           .run(n * n * (n + k));
  return {results[0], {detach(results[1]), results[2], results[3]}};
}

Solution invert(Value a) { return solve(a, identity(a, rows(a), rows(a))); }

Value solve_triangular(Value a, Value b, Triangle read) {
  const Size n = rows(a);
  const Size k = columns(b);
  return on_square("solve_triangular", a, {k, read == Triangle::Upper ? 1 : 0, kColumnsInATask})
      .read(b, {n, k})
      .write({n, k})
      .split_each_into(ceil_divide(k, kColumnsInATask))
      .run(n * n * k)[0];
}

Determinant determinant(Value a) {
  const Size n = rows(a);
  const auto results = on_square("determinant", a)
                           .write({})
                           .write({})
                           .write({})
                           .write({n, n})
                           .write_integers({n})
                           .run(n * n * n);
  return {results[0], results[1], results[2], detach(results[3]), results[4]};
}

Factors ldl(Value a) {
  const Size n = rows(a);
  const auto results =
      on_square("ldl", a).write({n, n}).write_integers({n}).write_integers().run(n * n * n);
  return {results[0], results[1], results[2]};
}

Checked ldl_solve(Value packed, Value pivots, Value b) {
  const Size n = rows(packed);
  const Size k = columns(b);
  const auto results = on_square("ldl_solve", packed, {k})
                           .read(pivots, {n})
                           .read(b, {n, k})
                           .write({n, k})
                           .write_integers()
                           .run(n * n * k);
  return {results[0], results[1]};
}

Qr qr(Value a, Basis basis) {
  const auto results = householder("qr", a, width_of(basis, a, rows(a)));
  const Size height = basis == Basis::Complete ? rows(a) : shorter_side(a);
  return {results[2], triangle(block(results[0], 0, 0, height, columns(a)), Triangle::Upper)};
}

Reflectors reflectors(Value a) {
  const auto results = householder("reflectors", a, 0);
  return {results[0], results[1]};
}

Svd svd(Value a, Basis basis) {
  const Size u_width = width_of(basis, a, rows(a));
  const Size v_width = width_of(basis, a, columns(a));
  const auto results = on_rectangle("svd", a, {u_width, v_width})
                           .write({rows(a), u_width})
                           .write({shorter_side(a)})
                           .write({columns(a), v_width})
                           .write_integers()
                           .run(iteration_work(a));
  return {results[0], results[1], results[2], results[3]};
}

PseudoInverse pseudo_inverse(Value a, Value absolute, Value relative, bool mirrors_lower) {
  const auto results = on_rectangle("pseudo_inverse", a, {mirrors_lower ? 1 : 0})
                           .read(detach(absolute), {})
                           .read(detach(relative), {})
                           .write({columns(a), rows(a)})
                           .write({shorter_side(a)})
                           .write_integers()
                           .write_integers()
                           .run(iteration_work(a));
  return {results[0], detach(results[1]), results[2], results[3]};
}

Checked polar_factor(Value a) {
  const auto results = on_rectangle("polar_factor", a)
                           .write({rows(a), columns(a)})
                           .write_integers()
                           .run(iteration_work(a));
  return {results[0], results[1]};
}

Spectrum symmetric_eigen(Value a, bool with_vectors) {
  const Size n = rows(a);
  const Size width = with_vectors ? n : 0;
  const auto results = on_square("symmetric_eigen", a, {width})
                           .write({n})
                           .write({n, width})
                           .write_integers()
                           .run(iteration_work(a));
  return {results[0], results[1], results[2]};
}

Checked square_root(Value a) {
  const Size n = rows(a);
  const auto results =
      on_square("matrix_square_root", a).write({n, n}).write_integers().run(iteration_work(a));
  return {results[0], results[1]};
}

ComplexSpectrum general_eigen(Value a, bool with_vectors) {
  const Size n = rows(a);
  const Size width = with_vectors ? n : 0;
  const auto results = on_square("general_eigen", a, {width})
                           .write({n})
                           .write({n})
                           .write({n, width})
                           .write({n, width})
                           .write_integers()
                           .run(iteration_work(a));
  return {{results[0], results[1]}, {results[2], results[3]}, results[4]};
}

Value exponential(Value a) {
  return on_square("matrix_exponential", a).write({rows(a), rows(a)}).run(iteration_work(a))[0];
}

}  // namespace firesteel::linalg
