// Reads PyTorch's tensors through DLPack's C exchange interface, which needs no link to libtorch
// and calls no Python. These throw unless a tensor is a torch.Tensor in the CPU's memory.
#pragma once

#include <optional>

#include "bindings.h"
#include "runtime/executable/tensor_view.h"

namespace firesteel::python {

// Its address is null if the tensor's storage has been freed.
runtime::TensorView view_of(nb::handle tensor);
// None for a tensor that view_of would refuse.
std::optional<runtime::TensorView> try_view_of(nb::handle tensor);

// Whether the extent of a tensor in `written` meets that of any other in either tuple.
bool any_overlap(const nb::tuple& written, const nb::tuple& others);

}  // namespace firesteel::python
