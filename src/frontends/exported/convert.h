// From the arrays that a caller has to those that a model reads.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "firesteel/tensor.h"
#include "runtime/executable/signature.h"

namespace firesteel::exported {

// As a cast in PyTorch, between real dtypes or from complex128 to complex64.
Tensor with_dtype(const Tensor& tensor, DType dtype);

// Replaces each view with strides by a contiguous copy. Throws where that would hide a write: from
// the caller, or from another input in the same memory.
std::vector<Tensor> pack_inputs(std::span<const runtime::Port> ports, std::vector<Tensor> inputs);

// What NumPy's habits call for; the C and C++ interfaces convert nothing. Converts float64 to a
// narrower float, complex128 to complex64, float32 to the bfloat16 that NumPy lacks, and int32 and
// int64 to each other, and then gives a notice for the user. Throws if a value does not fit the
// port's dtype.
std::optional<std::string> convert_input(const runtime::Port& port, Tensor& input);

}  // namespace firesteel::exported
