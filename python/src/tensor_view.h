// Reads PyTorch's tensors through DLPack's C exchange interface, which needs no link to libtorch
// and calls no Python.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "bindings.h"

namespace firesteel::python {

// Valid while the tensor lives and keeps its shape.
struct TensorView {
  std::byte* data;  // The first element.
  int element_bytes;
  std::span<const std::int64_t> shape;
  std::span<const std::int64_t> strides;

  // From the first element to the end of the last; 0 if there are none.
  std::int64_t extent_bytes() const;
};

// Throws unless `tensor` is a torch.Tensor in the CPU's memory.
TensorView view_of(nb::handle tensor);

// By each call, the weights have pushed the tensors' descriptions out of the caches. This asks for
// all of them at once, so that reading them does not wait for memory several times for each.
void prefetch_tensors(const nb::tuple& tensors);

// Whether the extent of a tensor in `written` meets that of any other in either tuple.
bool any_overlap(const nb::tuple& written, const nb::tuple& others);

}  // namespace firesteel::python
