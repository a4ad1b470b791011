// The conversions that NumPy's habits call for. The C and C++ interfaces make none.
#pragma once

#include <optional>
#include <string>

#include "firesteel/tensor.h"
#include "runtime/executable/signature.h"

namespace firesteel::exported {

// As a cast in PyTorch.
Tensor with_dtype(const Tensor& tensor, DType dtype);

// Converts float64 to a narrower float, float32 to the bfloat16 that NumPy lacks, and int32 and
// int64 to each other if the values fit. Gives a notice for the user if it did.
std::optional<std::string> convert_input(const runtime::Port& port, Tensor& input);

}  // namespace firesteel::exported
