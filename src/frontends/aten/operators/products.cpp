#include "frontends/aten/families.h"
#include "ir/graph/complex.h"

namespace firesteel::aten {
namespace {

Value multiply(Value a, Value b) {
  require(a.rank() > 0 && b.rank() > 0, "both operands need at least 1 dimension");
  if (b.rank() == 1) return squeeze(multiply(a, unsqueeze(b, 1)), {a.rank() - 1});
  if (b.rank() == 2) {
    // One tall product packs `b` once, where a batch of products would not.
    const Shape rows = sub_shape(a.shape(), 0, a.rank() - 1);
    return regroup(matmul(merge_axes(a, 0, a.rank() - 1), b), 0, 1, rows);
  }
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), {b.rank() - 2});
  const auto batch_of = [](Value x) { return filled(x, sub_shape(x.shape(), 0, x.rank() - 2), 0); };
  const Shape batch = broadcast_shape({batch_of(a), batch_of(b)});
  const auto batched = [&](Value x) {
    return stretch(x, joined(batch, sub_shape(x.shape(), x.rank() - 2, x.rank())));
  };
  return matmul(batched(a), batched(b));
}

// With beta = 0, not even a NaN in `x` shows.
Value scale_and_add(Value x, Value product, Value beta, Value alpha) {
  if (known(alpha) != 1) product = times(product, alpha);
  if (known(beta) == 0) {
    stretch(x, product.shape());  // Its shape must still fit.
    return product;
  }
  if (known(beta) != 1) x = where(equal(beta, 0), 0, times(x, beta));
  return plus(product, stretch(x, product.shape()));
}

// For the operators that take operands of these ranks alone, and broadcast no batch.
template <int Left, int Right>
Value multiply_as(Value a, Value b) {
  require(a.rank() == Left && b.rank() == Right, "the operands need {} and {} dimensions", Left,
          Right);
  if (Left == 3) require_sizes(a, is_equal(a.size(0), b.size(0)), "the batches must have one size");
  return multiply(a, b);
}

template <int Left, int Right>
Value add_product(Value x, Value a, Value b, Scalar beta, Scalar alpha) {
  return scale_and_add(x, multiply_as<Left, Right>(a, b), beta, alpha);
}

Value add_batch_sum(Value x, Value a, Value b, Scalar beta, Scalar alpha) {
  require(a.rank() == 3 && b.rank() == 3, "both batches need 3 dimensions");
  require_sizes(a, is_equal(a.size(0), b.size(0)), "the batches must have one size");
  return add_product<2, 2>(x, merge_axes(transpose(a, 0, 1), 1, 3), merge_axes(b, 0, 2), beta,
                           alpha);
}

Value dot(Value a, Value b) {
  require(a.rank() == 1, "it needs two vectors");
  require_shape(b, a.shape(), "the second vector");
  return reshape(sum(a * b, {0}), {});
}

Value cross(Value a, Value b, std::int64_t dim) {
  const int axis = wrap_axis(dim, a.rank());
  require(a.rank() == b.rank(), "both need as many dimensions");
  require_sizes(a, is_same_shape({a.shape().at(axis), b.size(axis)}, {3, 3}),
                "the dimension must have size 3");
  const auto term = [&](int i, int j) { return narrow(a, axis, i, 1) * narrow(b, axis, j, 1); };
  return concatenate(
      Values{term(1, 2) - term(2, 1), term(2, 0) - term(0, 2), term(0, 1) - term(1, 0)}, axis);
}

// result[..., k] = a^T weights[k] b
Value bilinear(Value a, Value b, Value weights, OptionalValue bias) {
  require(weights.rank() == 3, "weight needs 3 dimensions");
  const int last = b.rank() - 1;
  require_shape(a, joined(sub_shape(b.shape(), 0, last), {weights.size(1)}), "input1");
  if (bias) require_shape(*bias, {weights.size(0)}, "the bias");
  const Value halfway = linear(b, merge_axes(weights, 0, 2), {});
  const Value terms =
      regroup(halfway, last, last + 1, sub_shape(weights.shape(), 0, 2)) * unsqueeze(a, last);
  const Value result = squeeze(sum(terms, {last + 1}), {last + 1});
  return bias ? result + *bias : result;
}

}  // namespace

Value linear(Value x, Value weights, OptionalValue bias) {
  require(weights.rank() == 1 || weights.rank() == 2, "weight needs 1 or 2 dimensions");
  const Value product = multiply(x, weights.rank() == 2 ? transpose(weights, 0, 1) : weights);
  if (!bias) return product;
  const Value result = product + *bias;
  require_shape(result, product.shape(), "the sum with the bias");
  return result;
}

void add_products(Table& table) {
  table.add("matmul", "self, other", Same, multiply);
  table.add("mm", "self, mat2", Same, multiply_as<2, 2>);
  table.add("bmm", "self, mat2", Same, multiply_as<3, 3>);
  table.add("mv", "self, vec", Same, multiply_as<2, 1>);
  table.add("dot", "self, tensor", Same, dot);
  table.add("vdot", "self, other", Same, [](Value a, Value b) { return dot(conjugate(a), b); });
  table.add("linear", "input, weight, bias=None", Same, linear);
  table.add("bilinear", "input1, input2, weight, bias=None", Same, bilinear);
  table.add("addmm", "self, mat1, mat2, beta=1, alpha=1", Same, add_product<2, 2>);
  table.add("addmv", "self, mat, vec, beta=1, alpha=1", Same, add_product<2, 1>);
  table.add("baddbmm", "self, batch1, batch2, beta=1, alpha=1", Same, add_product<3, 3>);
  table.add("addbmm", "self, batch1, batch2, beta=1, alpha=1", Same, add_batch_sum);
  table.add("addr", "self, vec1, vec2, beta=1, alpha=1", Promote,
            [](Value x, Value a, Value b, Scalar beta, Scalar alpha) {
              require(a.rank() == 1 && b.rank() == 1, "it needs two vectors");
              return scale_and_add(x, times(unsqueeze(a, 1), b), beta, alpha);
            });
  table.add("_int_mm", "self, mat2", Keep, [](Value a, Value b) {
    return multiply_as<2, 2>(to(a, DType::Int32), to(b, DType::Int32));
  });
  table.add("linalg_cross", "self, other, dim=-1", Same, cross);
  table.add(
      "cross", "self, other, dim=None", Same,
      [](Value a, Value b, std::optional<std::int64_t> dim) {
        for (int axis = 0; !dim && axis < a.rank(); ++axis) {
          if (decide(a, is_equal(a.size(axis), 3), "the same dimension is the first of size 3"))
            dim = axis;
        }
        require(dim.has_value(), "no dimension has size 3");
        return cross(a, b, *dim);
      });
  for (const char* name : {"matmul", "mm", "bmm", "addmm", "baddbmm"}) {
    table.derive(text("{}.out", name), Form::Out, name);
  }
}

}  // namespace firesteel::aten
