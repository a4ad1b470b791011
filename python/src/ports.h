// PyTorch's tensors for the ports of a signature, on whichever device.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "bindings.h"
#include "runtime/executable/signature.h"

namespace firesteel::python {

using Numbers = std::span<const std::int64_t>;

// `empty_strided` takes a shape, strides and a dtype. `values` are those of the formulas.
nb::object allocate(nb::handle empty_strided, const runtime::Port& port, Numbers values,
                    nb::handle dtype);
// With the port's strides.
nb::object copy_to_fit(nb::handle empty_strided, nb::handle input, const runtime::Port& port,
                       Numbers values);

[[noreturn]] void refuse_input(int position, const runtime::TensorView& view,
                               const runtime::Port& port, Numbers values);

// Each a torch.dtype.
std::vector<nb::object> dtypes_of(std::span<const runtime::Port> ports);

void count_native_call();
std::int64_t native_call_count();

}  // namespace firesteel::python
