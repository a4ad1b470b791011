// The elementary functions that the lowerings for real and for complex numbers lend each other.
#pragma once

#include "frontends/aten/table.h"

namespace firesteel::aten {

// Of real numbers.
Value atan2(Value y, Value x);
Value hypot(Value a, Value b);
Value sinh(Value x);
Value cosh(Value x);
Value asinh(Value x);

// Of either. The exponent is not negative.
Value whole_power(Value x, std::int64_t exponent);
// The absolute value, which is real. Its gradient at 0 is 0.
Value magnitude(Value x);

// These fill the table of entries that take the place of others for complex arguments.
void add_complex_forms(Table& table);
void add_complex_functions(Table& table);

}  // namespace firesteel::aten
