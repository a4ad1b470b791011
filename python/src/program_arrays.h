// The arrays of firesteel.load: NumPy's, or any that DLPack can pass on.
#pragma once

#include <nanobind/ndarray.h>

#include "bindings.h"
#include "firesteel/custom_operator.h"
#include "runtime/executable/signature.h"

namespace firesteel::python {

using ForeignArray = nb::ndarray<nb::ro>;

// Perhaps a view with strides. `array` keeps the memory alive.
Tensor tensor_of(nb::handle object, const runtime::Port& port, ForeignArray& array);

// It shares the tensor's memory, but for bfloat16, which becomes float32.
nb::object array_of(const Tensor& result);

// Calls answer(name, [(name, value, is_keyword), ...]), which returns a list
// of arrays. It gets copies of the tensors, since it may keep them.
void answer_in_python(nb::handle answer, CustomCall& call);

}  // namespace firesteel::python
