#include "ir/graph/complex.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ir/graph/shaping.h"
#include "support/text.h"

namespace firesteel {
namespace {

using namespace shaping;

Value operand_of(Value x, int position = 0) { return {x.graph, x.node().operands[position]}; }

bool is_view(Primitive primitive) { return facts(primitive).family == Family::View; }

// As a real number's imaginary part is. Products with it are left out.
bool is_zero(Value x) {
  while (is_view(x.node().primitive) || x.node().primitive == Primitive::Detach) x = operand_of(x);
  const auto* const constant = std::get_if<ConstantAttributes>(&x.node().attributes);
  return constant != nullptr && as_double(constant->number) == 0;
}

Value zeros(Value like) { return constant(*like.graph, like.node().type, 0.0); }

// Gives the Complex or Bitcast node behind `x`. `steps` gets the nodes from there to `x`.
Value origin_of(Value x, std::vector<Value>& steps) {
  for (; x.node().primitive != Primitive::Complex && x.node().primitive != Primitive::Bitcast;
       x = operand_of(x)) {
    steps.push_back(x);
  }
  std::ranges::reverse(steps);
  return x;
}

Value part_of(Value x, int index) {
  std::vector<Value> steps;
  const Value origin = origin_of(x, steps);
  Value part = origin.node().primitive == Primitive::Complex
                   ? operand_of(origin, index)
                   : select(operand_of(origin), origin.rank(), index);
  for (const Value step : steps) {
    const Primitive primitive = step.node().primitive;
    if (primitive != Primitive::Not) {
      part = add_node(*x.graph, primitive, {&part, 1}, {part.dtype(), step.shape()},
                      step.node().attributes);
    } else if (index == 1) {
      part = -part;
    }
  }
  return part;
}

struct Parts {
  explicit Parts(Value x) : real(real_part(x)), imaginary(imaginary_part(x)) {}

  Value real;
  Value imaginary;
};

// `step` of a handle, done to its pairs.
Value step_of_pairs(Node step, Value pairs) {
  if (auto* permutation = std::get_if<PermuteAttributes>(&step.attributes))
    permutation->order.push_back(step.type.rank());
  if (auto* region = std::get_if<RegionAttributes>(&step.attributes)) {
    region->starts.emplace_back(0);
    region->steps.emplace_back(1);
  }
  return add_node(*pairs.graph, step.primitive, {&pairs, 1}, pairs_type(step.type),
                  step.attributes);
}

// Leaves a constant a constant.
Value cast_part(Value x, DType dtype) {
  const auto* const known = std::get_if<ConstantAttributes>(&x.node().attributes);
  if (known != nullptr) return constant(*x.graph, {dtype, x.shape()}, known->number);
  return is_zero(x) ? constant(*x.graph, {dtype, x.shape()}, 0.0) : cast(x, dtype);
}

Value convert(Value x, DType dtype) {
  const Parts z(x);
  if (dtype == DType::Bool) return not_equal(z.real, 0) | not_equal(z.imaginary, 0);
  const Value real = cast_part(z.real, part_type(dtype));
  return is_complex(dtype) ? make_complex(real, cast_part(z.imaginary, part_type(dtype))) : real;
}

// For any `times` that is linear in each operand.
Value multiply(Value left, Value right, const std::function<Value(Value, Value)>& times) {
  const Parts a(left);
  const Parts b(right);
  const Value real = times(a.real, b.real);
  if (is_zero(b.imaginary)) return make_complex(real, times(a.imaginary, b.real));
  const Value imaginary = times(a.real, b.imaginary);
  if (is_zero(a.imaginary)) return make_complex(real, imaginary);
  const Value rest = real - times(a.imaginary, b.imaginary);
  return make_complex(rest, imaginary + times(a.imaginary, b.real));
}

// By Smith's method, which squares nothing and so overflows no sooner than the quotient.
Value divide(Value dividend, Value divisor) {
  const auto [a, b] = Parts(dividend);
  const auto [c, d] = Parts(divisor);
  if (is_zero(d)) return make_complex(a / c, b / c);
  const Value is_flat = abs(c) >= abs(d);
  const Value large = where(is_flat, c, d);
  const Value small = where(is_flat, d, c);
  const Value ratio = small / where(equal(large, 0), 1, large);
  const Value scale = 1 / (large + small * ratio);
  const Value u = where(is_flat, 1, ratio);
  const Value v = where(is_flat, ratio, 1);
  return make_complex((a * u + b * v) * scale, (b * u - a * v) * scale);
}

// Each slope is the derivative of a holomorphic function.
Value with_complex_slopes(std::span<const Value> operands) {
  std::vector<Slope> of_real;
  std::vector<Slope> of_imaginary;
  for (std::size_t i = 1; i < operands.size(); i += 2) {
    const Parts x(operands[i]);
    const Parts slope(operands[i + 1]);
    of_real.push_back({x.real, slope.real});
    of_imaginary.push_back({x.imaginary, slope.real});
    if (is_zero(slope.imaginary)) continue;
    of_real.push_back({x.imaginary, -slope.imaginary});
    of_imaginary.push_back({x.real, slope.imaginary});
  }
  const Parts y(operands[0]);
  return make_complex(with_slopes(y.real, of_real), with_slopes(y.imaginary, of_imaginary));
}

std::int64_t count_of_factors(Value x, int axis) {
  if (!x.size(axis).is_constant())
    fail(ErrorKind::Unsupported, "a product of a symbolic number of complex factors");
  return x.size(axis).constant();
}

// Each round multiplies one half by the other.
Value product_along(Value x, int axis) {
  for (std::int64_t count = count_of_factors(x, axis); count != 1;
       count = x.size(axis).constant()) {
    const std::int64_t half = std::max<std::int64_t>((count + 1) / 2, 1);
    Shape after(x.rank(), 0);
    after[axis] = (2 * half) - count;
    x = pad(x, Shape(x.rank(), 0), after, 1.0);
    x = narrow(x, axis, 0, half) * narrow(x, axis, half, half);
  }
  return x;
}

// Each round doubles the number of factors that an element holds.
Value running_product(Value x, int axis) {
  const std::int64_t count = count_of_factors(x, axis);
  for (std::int64_t span = 1; span < count; span *= 2) {
    const Value merged = narrow(x, axis, 0, count - span) * narrow(x, axis, span, count - span);
    x = concatenate(std::array{narrow(x, axis, 0, span), merged}, axis);
  }
  return x;
}

// For a primitive that is linear in its complex operands together.
Value part_by_part(Graph& graph, Primitive primitive, std::span<const Value> operands,
                   const Type& type, const Attributes& attributes) {
  const auto apply = [&](int index) {
    std::vector<Value> parts;
    for (const Value x : operands) parts.push_back(is_complex(x.dtype()) ? part_of(x, index) : x);
    return add_node(graph, primitive, parts, {part_type(type.dtype), type.shape}, attributes);
  };
  const Value real = apply(0);
  return make_complex(real, apply(1));
}

}  // namespace

Value make_complex(Value real, Value imaginary) {
  if (real.shape() != imaginary.shape()) {
    const Shape shape = (real + imaginary).shape();
    real = broadcast(real, shape);
    imaginary = broadcast(imaginary, shape);
  }
  return add_node(*real.graph, Primitive::Complex, std::array{real, imaginary},
                  {complex_type(real.dtype()), real.shape()});
}

Value real_part(Value x) { return is_complex(x.dtype()) ? part_of(x, 0) : x; }

Value imaginary_part(Value x) { return is_complex(x.dtype()) ? part_of(x, 1) : zeros(x); }

Type pairs_type(Type type) {
  return is_complex(type.dtype) ? Type{part_type(type.dtype), joined(type.shape, {2})} : type;
}

Shape pairs_strides(Shape strides) {
  for (Size& stride : strides) stride = 2 * stride;
  strides.emplace_back(1);
  return strides;
}

Value as_pairs(Value x) {
  if (!is_complex(x.dtype())) return x;
  std::vector<Value> steps;
  const Value origin = origin_of(x, steps);
  const auto parts_pairs = [](Value step) {
    return step.node().primitive == Primitive::Not || step.node().primitive == Primitive::Window;
  };
  if (origin.node().primitive == Primitive::Complex || std::ranges::any_of(steps, parts_pairs)) {
    const Parts z(x);
    return concatenate(std::array{unsqueeze(z.real, x.rank()), unsqueeze(z.imaginary, x.rank())},
                       x.rank());
  }
  Value pairs = operand_of(origin);
  for (const Value step : steps) pairs = step_of_pairs(step.node(), pairs);
  return pairs;
}

Value from_pairs(Value pairs) {
  const Type type{complex_type(pairs.dtype()), sub_shape(pairs.shape(), 0, pairs.rank() - 1)};
  return {pairs.graph, pairs.graph->add({Primitive::Bitcast, {pairs.id}, type})};
}

Value conjugate(Value x) {
  if (!is_complex(x.dtype())) return x;
  return {x.graph, x.graph->add({Primitive::Not, {x.id}, x.node().type})};
}

bool computes_with_complex(Primitive primitive, std::span<const Value> operands, const Type& type) {
  if (is_view(primitive) || primitive == Primitive::Complex || primitive == Primitive::Detach)
    return false;
  return is_complex(type.dtype) ||
         std::ranges::any_of(operands, [](Value x) { return is_complex(x.dtype()); });
}

Value write_out(Graph& graph, Primitive primitive, std::span<const Value> operands,
                const Type& type, const Attributes& attributes) {
  using enum Primitive;
  const std::span<const Value> x = operands;
  const Type part{part_type(type.dtype), type.shape};
  switch (primitive) {
    case Constant: {
      const Value real = add_node(graph, Constant, {}, part, attributes);
      return make_complex(real, zeros(real));
    }
    case Literal: return from_pairs(add_node(graph, Literal, {}, pairs_type(type), attributes));
    case Cast: return convert(x[0], type.dtype);
    case Multiply: return multiply(x[0], x[1], [](Value a, Value b) { return a * b; });
    case MultiplyAdd: return x[0] * x[1] + x[2];
    case Divide: return divide(x[0], x[1]);
    case Equal: return ~not_equal(x[0], x[1]);
    case NotEqual: {
      const Parts a(x[0]);
      const Parts b(x[1]);
      return not_equal(a.real, b.real) | not_equal(a.imaginary, b.imaginary);
    }
    case WithSlopes: return with_complex_slopes(x);
    case MatMul:
    case Convolution:
      return multiply(x[0], x[1], [&](Value a, Value b) {
        return add_node(graph, primitive, std::array{a, b}, part, attributes);
      });
    case Reduce:
    case Scan:
    case Scatter:
      if (combiner_in(attributes) == Multiply && primitive != Scatter) {
        Value result = x[0];
        for (const int axis : axes_in(attributes))
          result = (primitive == Scan ? running_product : product_along)(result, axis);
        return result;
      }
      if (combiner_in(attributes).value_or(Add) != Add) break;
      [[fallthrough]];
    case Materialize:
    case Negate:
    case Add:
    case Subtract:
    case Select:
    case Check:
    case Insert:
    case Concatenate:
    case Gather: return part_by_part(graph, primitive, operands, type, attributes);
    default: break;
  }
  fail(ErrorKind::Unsupported, "this {} of complex numbers is not supported",
       facts(primitive).name);
}

}  // namespace firesteel
