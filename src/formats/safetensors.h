// The safetensors format: the length of a JSON header, the header, and the tensors end to end.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "formats/source.h"
#include "runtime/tensor/tensors.h"

namespace firesteel::io {

struct SafetensorsEntry {
  std::string name;
  DType dtype;
  std::vector<std::int64_t> shape;
  Source data;  // Not needed for writing.

  Tensor tensor() const { return contiguous(data.bytes().data(), dtype, shape, {}, data.borrow()); }
};

using Metadata = std::map<std::string, std::string>;

struct Safetensors {
  std::vector<SafetensorsEntry> entries;  // They are read in the order of their names.
  Metadata metadata;
};

// Says whether to read the tensor of this name. One that is left out may be of any dtype.
using NameFilter = std::function<bool(const std::string& name)>;

// Reads no more than the header. Without a filter, every tensor is wanted.
Safetensors read_safetensors(const Source& source, const NameFilter& is_wanted = {});

// What comes before the elements, which must follow in the order of the entries.
std::string safetensors_header(const Safetensors& contents);

}  // namespace firesteel::io
