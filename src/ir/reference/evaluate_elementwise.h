#pragma once

#include <span>

#include "ir/graph/primitive.h"
#include "support/number.h"

namespace firesteel {

// One element of an elementwise primitive, as ir/graph/ops.h defines it. `operand_dtype` is that of
// the data operands (not of a condition). An integer division by zero or a check that does not hold
// throws an Error of kind Runtime.
Number evaluate_elementwise(Primitive primitive, std::span<const Number> operands,
                            DType operand_dtype, DType result_dtype);

}  // namespace firesteel
