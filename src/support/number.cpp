#include "support/number.h"

#include <cmath>
#include <cstring>
#include <limits>

namespace firesteel {
namespace {

template <typename T>
T read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <typename T>
void write(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

std::int64_t truncate(double value, DType dtype) {
  const double limit = dtype == DType::Int64 || dtype == DType::UInt8 ? 0x1p63 : 0x1p31;
  return static_cast<std::int64_t>(value >= -limit && value < limit ? value : -limit);
}

float as_float(Number number) {
  return std::visit([](auto value) { return static_cast<float>(value); }, number);
}

}  // namespace

double as_double(Number number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

Number convert(Number number, DType dtype) {
  dtype = part_type(dtype);
  if (dtype == DType::Bool) return std::int64_t{as_double(number) != 0 ? 1 : 0};
  if (dtype == DType::Float64) return as_double(number);
  if (dtype == DType::Float32) return double{as_float(number)};
  if (is_half(dtype))
    return double{widen_from_half(narrow_to_half(as_float(number), dtype), dtype)};
  const auto* real = std::get_if<double>(&number);
  const std::int64_t whole = real != nullptr ? truncate(*real, dtype) : std::get<0>(number);
  if (dtype == DType::UInt8) return whole & 0xff;
  const int spare_bits = 64 - (8 * byte_size(dtype));
  return (whole << spare_bits) >> spare_bits;
}

Number load_number(const void* address, DType dtype) {
  switch (dtype) {
    case DType::Bool: return std::int64_t{read<std::uint8_t>(address) != 0 ? 1 : 0};
    case DType::UInt8: return std::int64_t{read<std::uint8_t>(address)};
    case DType::Int8: return std::int64_t{read<std::int8_t>(address)};
    case DType::Int16: return std::int64_t{read<std::int16_t>(address)};
    case DType::Int32: return std::int64_t{read<std::int32_t>(address)};
    case DType::Int64: return read<std::int64_t>(address);
    case DType::Float32: return double{read<float>(address)};
    case DType::Float64: return read<double>(address);
    default: return double{widen_from_half(read<std::uint16_t>(address), dtype)};
  }
}

void store_number(void* address, DType dtype, Number number) {
  number = convert(number, dtype);
  if (is_half(dtype)) {
    write(address, narrow_to_half(as_float(number), dtype));
  } else if (dtype == DType::Float32) {
    write(address, as_float(number));
  } else if (dtype == DType::Float64) {
    write(address, as_double(number));
  } else {
    // Every supported machine is little-endian.
    std::memcpy(address, &std::get<0>(number), byte_size(dtype));
  }
}

Number lowest(DType dtype) {
  if (is_float(dtype)) return -std::numeric_limits<double>::infinity();
  return is_unsigned(dtype) ? 0 : -std::get<0>(highest(dtype)) - 1;
}

Number highest(DType dtype) {
  if (is_float(dtype)) return std::numeric_limits<double>::infinity();
  if (is_unsigned(dtype)) return std::int64_t{dtype == DType::Bool ? 1 : 255};
  return std::numeric_limits<std::int64_t>::max() >> (64 - (8 * byte_size(dtype)));
}

}  // namespace firesteel
