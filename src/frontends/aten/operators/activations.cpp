#include <numbers>

#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

// softplus(x) = log(1 + exp(beta x)) / beta, and x itself where that would overflow.
Value softplus(Value x, Scalar beta, Scalar threshold) {
  const Value scaled = x * beta;
  return where(scaled > threshold, x, log1p(exp(gated(scaled, ~(scaled > threshold)))) / beta);
}

Value elu(Value x, Scalar alpha, Scalar scale, Scalar input_scale) {
  return where(x <= 0, expm1(gated(x, x <= 0) * input_scale) * (alpha * scale), x * scale);
}

Value leaky_relu(Value x, Value slope) { return where(x > 0, x, x * slope); }

Value hard_tanh(Value x, Operand low, Operand high) {
  return gated(clamp(x, low, high), ~((x <= low) | (x >= high)), x);
}

Value hard_sigmoid(Value x) { return gated(clamp(x + 3, 0, 6), abs(x) < 3, x) * (1.0 / 6); }

Value hard_swish(Value x) {
  const Value slope = where(x <= -3, 0, where(x < 3, x * (1.0 / 3) + 0.5, 1));
  return with_slope(x * hard_sigmoid(x), x, slope);
}

// x sigmoid(u), where u has the slope `growth`.
Value self_gated(Value x, Value u, Operand growth) {
  const Value gate = sigmoid(u);
  return with_slope(x / (1 + exp(-u)), x, gate * (1 + x * growth * (1 - gate)));
}

Value mish(Value x) { return x * tanh(with_slope(log1p(exp(x)), x, sigmoid(x))); }

Value glu(Value x, std::int64_t dim) {
  require(x.rank() > 0, "it needs a dimension to halve");
  const int axis = wrap_axis(dim, x.rank());
  require_sizes(x, is_equal(x.size(axis) % 2, 0), "the halved dimension must be even");
  const Size half = x.size(axis) / 2;
  return narrow(x, axis, 0, half) * sigmoid(narrow(x, axis, half, half));
}

template <Value (*Function)(Value, int)>
Value softmax_as(Value x, std::int64_t dim, OptionalDType dtype) {
  x = to(x, dtype.value_or(x.dtype()));
  const Value result = Function(with_an_axis(widen(x)), wrap_axis(dim, x.rank()));
  return to(reshape(result, x.shape()), x.dtype());
}

template <Value (*Function)(Value, int)>
Value softmax_widening(Value x, std::int64_t dim, bool half_to_float) {
  return softmax_as<Function>(x, dim, half_to_float ? DType::Float32 : x.dtype());
}

}  // namespace

Value relu(Value x) {
  const Value y = maximum(x, 0);
  return gated(y, ~(y <= 0), x);
}

// Stated twice, so that the second derivative too stays finite where exp(-x) does not.
Value sigmoid(Value x) {
  const Value y = 1 / (1 + exp(-x));
  const Value once = with_slope(y, x, y * (1 - y));
  return with_slope(y, x, once * (1 - once));
}

Value log_sigmoid(Value x) {
  return with_slope(minimum(x, 0) - log1p(exp(-abs(x))), x, sigmoid(-x));
}

Value gelu(Value x, const std::string& approximate) {
  using std::numbers::sqrt2;
  if (approximate == "none") {
    const Value twice_share = 1 + erf(x * (1 / sqrt2));
    const Value density = exp(square(x) * -0.5) * (std::numbers::inv_sqrtpi / sqrt2);
    return with_slope(x * 0.5 * twice_share, x, twice_share * 0.5 + x * density);
  }
  require(approximate == "tanh", "approximate must be 'none' or 'tanh'");
  // (1 + tanh(u)) / 2 = sigmoid(2 u), with u = sqrt(2 / pi) (x + 0.044715 x^3)
  constexpr double kScale = -2 * sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = kScale * 0.044715;
  return self_gated(x, -(x * (kScale + kCubic * square(x))), -kScale - 3 * kCubic * square(x));
}

Value safe_softmax(Value x, int axis) {
  const Value hidden = equal(reduce(x, Primitive::Maximum, {axis}), -kInfinity);
  return where(hidden, 0, softmax(gated(x, ~hidden), axis));
}

void add_activations(Table& table) {
  table.elementwise("relu", "self", Promote, relu);
  table.elementwise("relu6", "self", Promote, [](Value x) { return hard_tanh(x, 0, 6); });
  table.elementwise("hardtanh", "self, min_val=-1, max_val=1", Promote,
                    [](Value x, Scalar low, Scalar high) { return hard_tanh(x, low, high); });
  table.elementwise("leaky_relu", "self, negative_slope=0.01", Promote,
                    [](Value x, Scalar slope) { return leaky_relu(x, slope); });
  table.elementwise("_prelu_kernel", "self, weight", Same, leaky_relu);
  table.elementwise(
      "threshold", "self, threshold, value", Promote,
      [](Value x, Scalar limit, Scalar value) { return where(x <= limit, value, x); });
  table.elementwise("sigmoid", "self", ToFloat, sigmoid);
  table.elementwise("log_sigmoid", "self", Promote, log_sigmoid);
  table.add("log_sigmoid_forward", "self", Promote,
            [](Value x) { return Values{log_sigmoid(x), exp(-abs(x))}; });
  table.elementwise("silu", "self", Promote, [](Value x) { return self_gated(x, x, 1); });
  table.elementwise("mish", "self", Promote, mish);
  table.elementwise("gelu", "self, approximate='none'", Promote, gelu);
  table.elementwise("softplus", "self, beta=1, threshold=20", Promote, softplus);
  table.elementwise("elu", "self, alpha=1, scale=1, input_scale=1", Promote, elu);
  table.elementwise("celu", "self, alpha=1.0", Promote, [](Value x, Scalar alpha) {
    return where(x <= 0, alpha * expm1(gated(x, x <= 0) / alpha), x);
  });
  table.elementwise("hardsigmoid", "self", Same, [](Value x) {
    require(is_float(x.dtype()), "it needs a float dtype");
    return hard_sigmoid(x);
  });
  table.elementwise("hardswish", "self", Same, [](Value x) {
    require(is_float(x.dtype()), "it needs a float dtype");
    return hard_swish(x);
  });
  table.elementwise("hardshrink", "self, lambd=0.5", Promote,
                    [](Context& context, Value x, Scalar limit) {
                      return where(abs(x) <= context.rounded(limit), 0, x);
                    });
  table.elementwise("softshrink", "self, lambd=0.5", Promote, [](Value x, Scalar limit) {
    require(!(known(limit).value_or(0) < 0), "lambd must not be negative");
    return gated(x - clamp(x, -limit, limit), ~(abs(x) <= limit), x);
  });
  table.add("glu", "self, dim=-1", Same, glu);

  table.add("softmax.int", "self, dim, dtype=None", Keep, softmax_as<softmax>);
  table.add("log_softmax.int", "self, dim, dtype=None", Keep, softmax_as<log_softmax>);
  table.add("_safe_softmax", "self, dim, dtype=None", Keep, softmax_as<safe_softmax>);
  table.add("_softmax", "self, dim, half_to_float", Keep, softmax_widening<softmax>);
  table.add("_log_softmax", "self, dim, half_to_float", Keep, softmax_widening<log_softmax>);
}

}  // namespace firesteel::aten
