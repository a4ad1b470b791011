// One element of any dtype, outside compiled code.
#pragma once

#include <cstdint>
#include <variant>

#include "support/dtype.h"

namespace firesteel {

// A double for the float dtypes, else an integer (0 or 1 for bool).
using Number = std::variant<std::int64_t, double>;

double as_double(Number number);

// What a cast to `dtype` gives: integers wrap, floats round, and floats become integers by
// truncation (through int64 for uint8 and int64, else through int32; the lowest value when that
// overflows, as on x86).
Number convert(Number number, DType dtype);

Number load_number(const void* address, DType dtype);
void store_number(void* address, DType dtype, Number number);

// The ends of the dtype's order; the infinities for floats.
Number lowest(DType dtype);
Number highest(DType dtype);

}  // namespace firesteel
