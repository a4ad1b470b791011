// The operators that torchao's PT2E flow leaves in a graph. passes/rewrite/fuse_dequantization.h
// takes a product of dequantised bytes on the integers.
#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

void require_integers(DType dtype) {
  support(is_integer(dtype) && dtype != DType::Int64,
          "quantisation to other dtypes than int8, uint8, int16 and int32");
}

Value quantize(Value x, Value inverse_scale, Value zero, std::int64_t low, std::int64_t high,
               DType dtype) {
  require_integers(dtype);
  require(low >= std::get<std::int64_t>(lowest(dtype)) &&
              high <= std::get<std::int64_t>(highest(dtype)),
          "quant_min and quant_max must lie within {}", name_of(dtype));
  const Value steps = round(to(x, inverse_scale.dtype()) * inverse_scale);
  return to(clamp(steps + to(zero, steps.dtype()), low, high), dtype);
}

Value dequantize(Value x, Value scale, Value zero, OptionalDType out_dtype) {
  require_integers(x.dtype());
  const DType result = out_dtype.value_or(DType::Float32);
  const DType wide = compute_type(result);
  if (byte_size(x.dtype()) > 1) return to((to(x, wide) - to(zero, wide)) * to(scale, wide), result);
  // Passing through the bytes' dtype shows the rewrite that the difference is small.
  if (!known(zero) && zero.dtype() != x.dtype()) {
    const Value narrow = to(zero, x.dtype());
    zero = check(narrow, equal(to(narrow, zero.dtype()), zero), ErrorKind::Runtime,
                 text("a zero point is not a value of {}", name_of(x.dtype())));
  }
  return to(to(to(x, DType::Int32) - to(zero, DType::Int32), wide) * to(scale, wide), result);
}

Value alone(Value parameter) {
  require(product(parameter.shape()) == 1, "scale and zero_point must have one element");
  return reshape(parameter, {});
}

Value per_channel(Value parameter, Value x, std::int64_t axis) {
  return along(flatten(parameter), wrap_axis(axis, x.rank()), x.rank());
}

Value quantize_tensor(Value x, Value scale, Value zero, std::int64_t low, std::int64_t high,
                      DType dtype) {
  const Value inverse = 1 / to(alone(scale), DType::Float64);
  return quantize(x, to(inverse, compute_type(x.dtype())), alone(zero), low, high, dtype);
}

Value whole_number(Value like, std::int64_t number) {
  return constant(*like.graph, {DType::Int64, {}}, number);
}

Value real_number(Value like, double number) {
  return constant(*like.graph, {DType::Float64, {}}, number);
}

// The least and the greatest element, with zero among them.
std::array<Value, 2> range_of(Value x) {
  const Value flat = flatten(widen(x));
  return {minimum(reduce(flat, Primitive::Minimum, {0}), 0),
          maximum(reduce(flat, Primitive::Maximum, {0}), 0)};
}

Values choose_parameters(Value x, std::int64_t low, std::int64_t high, double epsilon) {
  const auto [least, greatest] = range_of(x);
  const Value scale = maximum((greatest - least) / (high - low), epsilon);
  return {to(scale, DType::Float64), to_long(clamp(low - round(least / scale), low, high))};
}

Values choose_symmetric_parameters(Value x, std::int64_t low, std::int64_t high, double epsilon,
                                   DType dtype) {
  const auto [least, greatest] = range_of(x);
  const Value scale =
      maximum(maximum(-least, greatest) / (static_cast<double>(high - low) / 2), epsilon);
  return {to(scale, DType::Float64), flatten(whole_number(x, dtype == DType::UInt8 ? 128 : 0))};
}

}  // namespace

void add_quantization(Table& table) {
  const auto add = [&](std::string_view name, std::string_view parameters, Lowering lowering) {
    table.add(text("quantized_decomposed.{}", name), parameters, Keep, lowering);
  };
  const std::string by_tensor = "input, scale, zero_point, quant_min, quant_max, dtype";
  const std::string by_channel = "input, scales, zero_points, axis, quant_min, quant_max, dtype";
  add("quantize_per_tensor.tensor", by_tensor, quantize_tensor);
  add("quantize_per_tensor", by_tensor,
      [](Value x, double scale, std::int64_t zero, std::int64_t low, std::int64_t high,
         DType dtype) {
        return quantize_tensor(x, real_number(x, scale), whole_number(x, zero), low, high, dtype);
      });
  add("quantize_per_channel", by_channel,
      [](Value x, Value scales, Value zeros, std::int64_t axis, std::int64_t low, std::int64_t high,
         DType dtype) {
        const DType wide = scales.dtype() == DType::Float64 ? scales.dtype() : widen(x).dtype();
        return quantize(x, per_channel(1 / to(scales, wide), x, axis), per_channel(zeros, x, axis),
                        low, high, dtype);
      });
  add("dequantize_per_tensor.tensor", by_tensor + ", out_dtype=None",
      [](Value x, Value scale, Value zero, Unused, Unused, Unused, OptionalDType out_dtype) {
        return dequantize(x, alone(scale), alone(zero), out_dtype);
      });
  add("dequantize_per_tensor", by_tensor + ", out_dtype=None",
      [](Value x, double scale, std::int64_t zero, Unused, Unused, Unused,
         OptionalDType out_dtype) {
        return dequantize(x, real_number(x, scale), whole_number(x, zero), out_dtype);
      });
  add("dequantize_per_channel", by_channel + ", out_dtype=None",
      [](Value x, Value scales, OptionalValue zeros, std::int64_t axis, Unused, Unused, Unused,
         OptionalDType out_dtype) {
        return dequantize(x, per_channel(scales, x, axis),
                          zeros ? per_channel(*zeros, x, axis) : whole_number(x, 0), out_dtype);
      });
  const std::string_view by_range = "input, quant_min, quant_max, eps, dtype";
  add("choose_qparams.tensor", by_range, choose_parameters);
  add("choose_qparams_symmetric.tensor", by_range, choose_symmetric_parameters);
}

}  // namespace firesteel::aten
