// Making complex numbers and taking them apart.
#include "ir/graph/complex.h"

#include <algorithm>

#include "frontends/aten/binding.h"
#include "frontends/aten/families.h"
#include "frontends/aten/operators/elementary.h"
#include "frontends/aten/tensor.h"

namespace firesteel::aten {
namespace {

void require_part(DType dtype) {
  support(dtype != DType::Float16, "complex32");
  require(is_float(dtype) && !is_half(dtype), "it needs float32 or float64, not {}",
          name_of(dtype));
}

// A view that writes go through: see tensor.cpp.
Argument opened(const Tensor& z, Primitive view) {
  require(is_complex(z.dtype()), "it needs a complex tensor");
  const Value x = z.value();
  Type type = pairs_type(x.node().type);
  if (view != Primitive::Bitcast) type.shape.pop_back();
  return view_of(z, {x.graph, x.graph->add({view, {x.id}, type})});
}

Value view_as_complex(Value x) {
  require_part(x.dtype());
  require(x.rank() > 0, "it needs a tensor with at least one dimension");
  require_sizes(x, is_equal(x.shape().back(), 2), "the last dimension must have size 2");
  return from_pairs(with_sizes_spelled(x, joined(sub_shape(x.shape(), 0, x.rank() - 1), {2})));
}

Value polar(Context& context, Value radius, Value angle) {
  require_part(context.dtype);
  const Value real = radius * cos(angle);
  // As in eager, the gradient of the radius is taken along the result's own direction.
  const Value sign = to(radius > 0, radius.dtype()) - to(radius < 0, radius.dtype());
  const Value imaginary = radius * sin(angle);
  return make_complex(with_slopes(real, {{radius, sign * cos(angle)}, {angle, -imaginary}}),
                      with_slopes(imaginary, {{radius, sign * sin(angle)}, {angle, real}}));
}

Value direction(Value z) {
  const Value length = magnitude(z);
  const Value is_zero = equal(length, 0);
  return where(is_zero, 0, z / to(where(is_zero, 1, length), z.dtype()));
}

Value either_part_is_infinite(Value z) {
  return is_infinite(real_part(z)) | is_infinite(imaginary_part(z));
}

Value is_close(Value a, Value b, double relative, double absolute, bool equal_nan) {
  Value close = equal(a, b);
  if (equal_nan) close = close | (is_nan(a) & is_nan(b));
  const Value gap = magnitude(a - b);
  return close | ((gap < kInfinity) & (gap <= absolute + relative * magnitude(b)));
}

// For an operator that is linear in its first argument, and whose other tensors only give sizes.
Value part_by_part(Context& context) {
  const List arguments =
      bind_arguments(operator_table().find(context.call.name).value(), context.call);
  const auto apply = [&](Value (*part)(Value)) {
    List parts = arguments;
    for (Argument& argument : parts) {
      if (const auto* tensor = std::get_if<Tensor>(&argument))
        argument = new_tensor(part(tensor->value()));
    }
    return context.apply(context.call.name, parts).value();
  };
  const Value real = apply(real_part);
  return make_complex(real, apply(imaginary_part));
}

}  // namespace

// The parts are scaled by a power of two, so that their squares neither overflow nor vanish.
Value magnitude(Value x) {
  if (!is_complex(x.dtype())) return abs(x);
  const Value a = real_part(x);
  const Value b = imaginary_part(x);
  const bool is_single = a.dtype() == DType::Float32;
  const double limit = is_single ? 0x1p50 : 0x1p480;
  const double factor = is_single ? 0x1p90 : 0x1p600;
  const Value large = maximum(abs(a), abs(b));
  const auto scale = [&](double by) {
    return where(large > limit, 1 / by, where(large < 1 / limit, by, number_like(a, 1)));
  };
  const Value inwards = scale(factor);
  const Value length = where(either_part_is_infinite(x), kInfinity,
                             sqrt(square(a * inwards) + square(b * inwards)) * scale(1 / factor));
  // The slopes' own gradients pass through the length again, which `hypot` provides for.
  const Value is_zero = equal(length, 0);
  const Value divisor = hypot(where(is_zero, 1, a), b);
  return with_slopes(length,
                     {{a, where(is_zero, 0, a / divisor)}, {b, where(is_zero, 0, b / divisor)}});
}

void add_complex_forms(Table& table) {
  table.view("real", "self", [](const Tensor& z) { return opened(z, Primitive::RealPart); });
  table.view("conj", "self", conjugate);
  table.elementwise("conj_physical", "self", Keep, conjugate);
  // A tensor that was conjugated lazily gets memory of its own.
  table.add("resolve_conj", "self", Keep, [](const Tensor& z) -> Result {
    const auto conjugates = [&](NodeId id) {
      return z.value().graph->nodes[id].primitive == Primitive::Not;
    };
    if (std::ranges::count_if(z.state().views, conjugates) % 2 == 0) return Argument(z);
    return z.value();
  });
  table.view("resolve_neg", "self", [](Value z) { return z; });
  table.view("mH adjoint", "self", [](Context& context, const Argument& z) {
    return context.apply("conj", {context.apply("mT", {z})});
  });
  table.view("matrix_H", "self", [](Context& context, const Tensor& z) {
    require(z.rank() == 0 || z.rank() == 2, "it needs a matrix");
    return context.apply("conj", {context.apply("t", {z})});
  });
  table.elementwise("angle", "self", Keep,
                    [](Value z) { return atan2(imaginary_part(z), real_part(z)); });
  table.elementwise("sgn", "self", Keep, direction);
  table.elementwise("isinf", "self", Keep, either_part_is_infinite);
  table.elementwise("isfinite", "self", Keep,
                    [](Value z) { return ~(is_nan(z) | either_part_is_infinite(z)); });
  table.elementwise("isreal", "self", Keep, [](Value z) { return equal(imaginary_part(z), 0); });
  table.add("isclose", "self, other, rtol, atol, equal_nan", Same, is_close);
  table.add("col2im diagonal_backward select_backward slice_backward unfold_backward", "", Keep,
            part_by_part);
  for (int spatial = 1; spatial <= 3; ++spatial) {
    table.add(text("reflection_pad{0}d_backward replication_pad{0}d_backward", spatial), "", Keep,
              part_by_part);
  }
}

void add_complex(Table& table) {
  table.elementwise("complex", "real, imag", Same, [](Context& context, Value real, Value imag) {
    require_part(context.dtype);
    return make_complex(real, imag);
  });
  table.elementwise("polar", "abs, angle", Same, polar);
  table.view("view_as_complex", "self", view_as_complex);
  table.view("view_as_real", "self", [](const Tensor& z) { return opened(z, Primitive::Bitcast); });
  table.view("imag", "self", [](const Tensor& z) { return opened(z, Primitive::ImaginaryPart); });
  table.view("_conj", "self", conjugate);
  table.elementwise("_conj_physical", "self", Keep, conjugate);
  table.view("_neg_view", "self", [](Value x) {
    support(is_float(x.dtype()) && !is_half(x.dtype()), "a negated view of this dtype");
    return -x;
  });
}

}  // namespace firesteel::aten
