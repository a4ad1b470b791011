#include <numbers>

#include "passes/autodiff/rules.h"
#include "support/text.h"

namespace firesteel::autodiff {
namespace {

// Perhaps in another view, and with a bias.
bool is_product(Value x, bool may_have_bias = true) {
  const Node& node = x.node();
  if (node.primitive == Primitive::MatMul || node.primitive == Primitive::Convolution) return true;
  const bool adds_bias = may_have_bias && node.primitive == Primitive::Add;
  return (adds_bias || facts(node.primitive).family == Family::View) &&
         is_product({x.graph, node.operands[0]}, may_have_bias && !adds_bias);
}

Value gaussian(Value x) { return exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi); }

// For y = f(x), with upstream g.
Value unary_gradient(Primitive primitive, Value x, Value y, Value g) {
  switch (primitive) {
    case Primitive::Materialize:
    case Primitive::Cast:
      // Other gradients keep their digits. This one is rounded as in eager, so that the backward
      // products are of bfloat16 too.
      if (y.dtype() == DType::BFloat16 && is_product(x)) g = cast(g, DType::BFloat16);
      return cast(g, compute_type(x.dtype()));
    case Primitive::Negate: return -g;
    case Primitive::Abs: return g * (cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()));
    case Primitive::Floor:
    case Primitive::Ceil:
    case Primitive::Round:
    case Primitive::Trunc: return zero_gradient(x);
    case Primitive::Sqrt: return g / (y * 2);
    case Primitive::Exp: return g * y;
    case Primitive::Expm1: return g * (y + 1);
    case Primitive::Log: return g / x;
    case Primitive::Log1p: return g / (x + 1);
    case Primitive::Sin: return g * cos(x);
    case Primitive::Cos: return g * -sin(x);
    case Primitive::Atan: return g / (x * x + 1);
    case Primitive::Tanh: return g * (1 - y * y);
    case Primitive::Erf: return g * gaussian(x);
    case Primitive::Erfc: return g * -gaussian(x);
    default: fail(ErrorKind::Internal, "{} has no gradient rule", facts(primitive).name);
  }
}

// Equal operands get half each, and a NaN lets both have all.
Value extreme_gradient(Value loses, Value ties, Value g) {
  return where(loses, 0, where(ties, g * 0.5, g));
}

// For operand `side` of y = f(a, b).
Value binary_gradient(Primitive primitive, int side, Value a, Value b, Value y, Value g) {
  const Value own = side == 0 ? a : b;
  const Value other = side == 0 ? b : a;
  switch (primitive) {
    case Primitive::Add:
    case Primitive::Check: return g;
    case Primitive::Subtract: return side == 0 ? g : -g;
    case Primitive::Multiply: return g * other;
    case Primitive::Divide: return side == 0 ? g / b : -g * (y / b);
    case Primitive::Remainder: return side == 0 ? g : -g * trunc(a / b);
    case Primitive::Power:
      if (side == 0) return where(equal(b, 0), 0, g * (b * pow(a, b - 1)));
      return g * where(equal(a, 0) & (b >= 0), 0, y * log(a));
    case Primitive::Maximum: return extreme_gradient(own < other, equal(a, b), g);
    case Primitive::Minimum: return extreme_gradient(own > other, equal(a, b), g);
    default: fail(ErrorKind::Internal, "{} has no gradient rule", facts(primitive).name);
  }
}

Value along_slope(Value slope, Value g) {
  const Node& node = slope.node();
  if (node.primitive == Primitive::Constant) {
    if (as_double(node.get<ConstantAttributes>().number) == 1) return g;
    if (as_double(node.get<ConstantAttributes>().number) == 0) return zero_gradient(g);
  }
  return g * cast(slope, g.dtype());
}

Value operand_gradient(const Step& step, int position) {
  const std::vector<Value>& x = step.operands;
  const Value g = step.upstream;
  switch (step.primitive) {
    case Primitive::WithSlopes: return along_slope(x[position + 1], g);
    case Primitive::Select: return position == 1 ? where(x[0], g, 0) : where(x[0], 0, g);
    case Primitive::MultiplyAdd: return position == 2 ? g : g * x[1 - position];
    default:
      return x.size() == 1 ? unary_gradient(step.primitive, x[0], step.result, g)
                           : binary_gradient(step.primitive, position, x[0], x[1], step.result, g);
  }
}

}  // namespace

void elementwise_rule(const Step& step) {
  for (int i = 0; i < std::ssize(step.operands); ++i) {
    if (passes_gradient(step.primitive, i) && step.wants(i)) step.add(i, operand_gradient(step, i));
  }
}

}  // namespace firesteel::autodiff
