#include "backends/math/cast.h"

#include "backends/math/floats.h"

namespace firesteel::math::elementary {
namespace {

// How float16 lies within float32: it has fewer digits, and a smaller bias.
constexpr int kExtraDigits = 13;
constexpr int kExtraBias = (127 - 15) << 23;
constexpr int kHalfInfinity = 0x7c00;
constexpr int kHalfSmallestNormal = 0x0400;

Register from_half(Register x, const Target& target) {
  if (x.dtype() == DType::Float16 && target.has_float16_conversions) {
    return convert(x, DType::Float32);
  }
  const Register bits = convert(bitcast(x, DType::Int16), DType::Int32);
  if (x.dtype() == DType::BFloat16) return bitcast(bits << 16, DType::Float32);
  const Register size = bits & 0x7fff;
  const Register moved = (size << kExtraDigits) + kExtraBias;
  const Register normal = select(size < kHalfInfinity, moved, moved + kExtraBias);
  const Register subnormal = convert(size, DType::Float32) * 0x1p-24;
  return flip_sign(select(size < kHalfSmallestNormal, subnormal, bitcast(normal, DType::Float32)),
                   bitcast(bits, DType::Float32));
}

// bits / 2^count, rounded to nearest with ties to even.
Register drop_digits(Register bits, int count) {
  return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count;
}

Register to_half(Register x, DType half, const Target& target) {
  if (half == DType::Float16 && target.has_float16_conversions) return convert(x, half);
  Register bits;
  if (half == DType::BFloat16) {
    bits = select(is_nan(x), 0x7fc0, drop_digits(bits_of(x), 16));
  } else {
    const Register size = vector_ir::min(abs(x), 65536.0);
    const Register normal = drop_digits(bits_of(size) - kExtraBias, kExtraDigits);
    // The last digit of 0.5 in float32 is that of a subnormal float16.
    const Register subnormal = bits_of(size + 0.5) & 0xffff;
    bits = select(is_nan(x), 0x7e00, select(size < 0x1p-14, subnormal, normal));
    bits = bits | ((bits_of(x) >> 16) & 0x8000);
  }
  return bitcast(convert(bits, DType::Int16), half);
}

Register to_integer(Register x, DType dtype) {
  // A float32 beyond int32 is a multiple of 256, so for uint8 the cheaper way gives the same.
  const bool is_long = dtype == DType::Int64 || (dtype == DType::UInt8 && !is_single(x));
  const DType through = is_long ? DType::Int64 : DType::Int32;
  const Register fits = abs(x) < (is_long ? 0x1p63 : 0x1p31);
  const Register whole = select(fits, convert(x, through), lowest(through));
  return dtype == through ? whole : convert(whole, dtype);
}

}  // namespace

Register cast(Register x, DType dtype, const Target& target) {
  if (x.dtype() == dtype) return x;
  if (is_half(x.dtype())) return cast(from_half(x, target), dtype, target);
  if (is_half(dtype)) return to_half(cast(x, DType::Float32, target), dtype, target);
  if (is_float(x.dtype()) && is_integer(dtype)) return to_integer(x, dtype);
  return convert(x, dtype);
}

}  // namespace firesteel::math::elementary
