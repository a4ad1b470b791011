// NumPy's .npy format: a Python dictionary that describes an array, and then its elements.
#pragma once

#include <string>

#include "formats/source.h"
#include "runtime/tensor/tensors.h"

namespace firesteel::io {

// Either byte order and either order of axes. An array of objects, which is a pickle, is refused.
Tensor read_npy(const Source& source);

// What comes before the elements. NumPy has no bfloat16.
std::string npy_header(const Tensor& tensor);

}  // namespace firesteel::io
