// The operators that torchao leaves in a graph. passes/rewrite/fuse_dequantization.h takes a
// product of dequantised bytes on the integers.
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

Value linear_of_bytes(Value x, Raw weights, Value scales) {
  require(x.rank() == 2 && weights.rank() == 2 && weights.dtype() == DType::Int8,
          "it needs a matrix of floats and one of int8");
  return linear(x, to(weights, x.dtype()), {}) * scales;
}

// `packed` is [blocks, depth, bytes], with two columns in each byte: neighbours, or one from each
// half of the block. The result is [columns, depth]. The bytes are kept with the depth contiguous,
// which is how a product of few rows reads them best.
Value unpack_nibbles(Value packed, bool in_halves) {
  const int axis = in_halves ? 1 : 2;
  const Value bytes = unsqueeze(materialize(transpose(packed, 1, 2)), axis);
  const Value shifts = along(to(iota(*packed.graph, 2), DType::Int32) * 4, axis, bytes.rank());
  return merge_axes((to(bytes, DType::Int32) >> shifts) & 15, 0, 3);
}

// A weight is (nibble - 8) * scale + zero. The columns are packed in blocks, whose size and order
// depend on the CPU that packed them. The last may be short, and then holds neighbours.
Value linear_of_nibbles(Value x, Raw packed, std::int64_t group, Value scales_and_zeros,
                        std::optional<std::int64_t> block, bool in_halves) {
  support(block > 0, "weights that another process packed, in the order of an unknown CPU");
  require(x.rank() == 2 && packed.rank() == 2 && packed.dtype() == DType::UInt8,
          "it needs a matrix of floats and one of uint8");
  const std::string_view reason = "the order of packed weights depends on their shape";
  const std::int64_t columns = fix_size(x, packed.size(0), reason);
  const std::int64_t length = 2 * fix_size(x, packed.size(1), reason);
  require(group > 0 && length % group == 0 && columns % 16 == 0,
          "the groups must divide the depth, and 16 the columns");
  require_shape(scales_and_zeros, {length / group, columns, 2}, "qScaleAndZeros");
  const auto part = [&](std::int64_t first, std::int64_t count, std::int64_t width, bool halves) {
    const Value bytes =
        reshape(narrow(packed, 0, first, count), {count / width, length, width / 2});
    const Value own = transpose(narrow(scales_and_zeros, 1, first, count), 0, 1);
    const Value scales = narrow(own, 2, 0, 1);
    const Value offsets = narrow(own, 2, 1, 1) - scales * 8;
    const Value levels = regroup(unpack_nibbles(bytes, halves), 1, 2, {length / group, group});
    const Value weights =
        multiply_add(to(levels, x.dtype()), materialize(scales), materialize(offsets));
    return linear(x, merge_axes(weights, 1, 3), {});
  };
  const std::int64_t rest = columns % *block;
  const std::int64_t whole = columns - rest;
  if (rest == 0) return part(0, whole, *block, in_halves);
  const Value last = part(whole, rest, rest, false);
  return whole == 0 ? last : concatenate(Values{part(0, whole, *block, in_halves), last}, 1);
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
  table.add("_weight_int8pack_mm", "self, mat2, scales", Same, linear_of_bytes);
  table.add("_weight_int4pack_mm_for_cpu",
            "self, mat2, qGroupSize, qScaleAndZeros, block=None, in_halves=False", Same,
            linear_of_nibbles);
}

}  // namespace firesteel::aten
