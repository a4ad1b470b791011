#include "frontends/aten/promotion.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "frontends/aten/values.h"

namespace firesteel::aten {
namespace {

int kind_of(DType dtype) {
  if (is_complex(dtype)) return 3;
  return is_float(dtype) ? 2 : static_cast<int>(is_integer(dtype));
}

DType complex_of(DType real) {
  support(real != DType::Float16, "complex32");
  return complex_type(real);
}

bool fits(double number, bool is_whole, DType dtype) {
  if (dtype == DType::Bool) return true;
  if (is_float(dtype)) return !std::isfinite(number) || std::abs(number) <= largest_finite(dtype);
  const double high = as_double(highest(dtype));
  // A negative integer may wrap once into an unsigned dtype.
  const double low = is_unsigned(dtype) && is_whole ? -high : as_double(lowest(dtype));
  return number >= low && number <= high;
}

}  // namespace

DType promote_types(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == DType::UInt8 && high == DType::Int8) return DType::Int16;
  if (low == DType::Float16 && high == DType::BFloat16) return DType::Float32;
  if (low == DType::Float64 && is_complex(high)) return DType::Complex128;
  return high;
}

DType result_type(std::span<const Term> terms, DType default_dtype) {
  std::array<std::optional<DType>, 3> ranks;
  for (const Term& term : terms) {
    DType dtype = term.value.dtype();
    if (term.is_number && is_float(dtype)) dtype = default_dtype;
    if (term.is_number && is_complex(dtype)) dtype = complex_of(default_dtype);
    auto& rank = ranks[term.is_number ? 2 : static_cast<int>(term.value.rank() == 0)];
    rank = promote_types(rank.value_or(dtype), dtype);
  }
  std::optional<DType> result;
  for (const auto& rank : ranks) {
    if (!rank || (result && kind_of(*rank) <= kind_of(*result))) continue;
    // Floats that become complex keep their precision.
    result = result && is_float(*result) ? complex_of(*result) : rank;
  }
  return result.value_or(default_dtype);
}

bool can_cast(DType from, DType to) { return kind_of(from) <= kind_of(to); }

Value checked_cast(Value number, DType dtype) {
  support(is_complex(dtype) || !is_complex(number.dtype()), "a complex number for a real tensor");
  if (const auto value = known(number)) {
    require(fits(*value, !is_float(number.dtype()), part_type(dtype)),
            "{} cannot be converted to {} without overflow", *value, name_of(dtype));
  }
  return to(number, dtype);
}

}  // namespace firesteel::aten
