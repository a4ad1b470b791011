// Reads PyTorch's tensors through DLPack's C exchange interface, which needs no link to libtorch
// and calls no Python. These throw unless a tensor is a torch.Tensor on the CPU or a GPU.
#pragma once

#include <optional>

#include "bindings.h"
#include "runtime/executable/tensor_view.h"

namespace firesteel::python {

struct Located {
  runtime::TensorView view;  // Its address is null if the tensor's storage has been freed.
  int gpu;                   // -1 for the CPU.
};
Located locate(nb::handle tensor);

// The tensor must be on the CPU.
runtime::TensorView view_of(nb::handle tensor);
// None for a tensor that `locate` would refuse.
std::optional<Located> try_to_locate(nb::handle tensor);

// Whether the extent of a tensor in `written` meets that of any other in either tuple.
bool any_overlap(const nb::tuple& written, const nb::tuple& others);

}  // namespace firesteel::python
