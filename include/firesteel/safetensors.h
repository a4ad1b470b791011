// Files of named tensors that PyTorch, NumPy and JAX read and write through the safetensors
// package.
#pragma once

#include <map>
#include <string>

#include "firesteel/error.h"
#include "firesteel/tensor.h"

namespace firesteel {

// The tensors have memory of their own, so the file may change afterwards.
FIRESTEEL_EXPORT std::map<std::string, Tensor> load_safetensors(const std::string& path);
FIRESTEEL_EXPORT std::map<std::string, std::string> load_safetensors_metadata(
    const std::string& path);

// If it fails, what was at `path` stays.
FIRESTEEL_EXPORT void save_safetensors(const std::string& path,
                                       const std::map<std::string, Tensor>& tensors,
                                       const std::map<std::string, std::string>& metadata = {},
                                       tensor_api::Here here = {});

}  // namespace firesteel
