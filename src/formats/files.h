// Files of tensors in any of the formats.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "formats/file_kind.h"
#include "formats/output_file.h"
#include "formats/safetensors.h"
#include "formats/source.h"
#include "runtime/tensor/tensors.h"

namespace firesteel::io {

enum class Format : std::uint8_t { Npy, Npz, Safetensors };

// By the ending of the name.
std::optional<Format> format_of_path(std::string_view path);

// As identify_file, but a zip archive is told by its entries.
FileKind identify_contents(const Source& source);

// The contents decide the format. The one tensor of a .npy file has an empty name.
std::vector<NamedTensor> read_tensors(const Source& source, const NameFilter& is_wanted = {});
// Also of the arrays that could not be read.
std::vector<std::string> tensor_names(const Source& source);

// A .npy file takes exactly one tensor.
void write_tensors(OutputFile& file, Format format, std::span<const NamedTensor> tensors);

}  // namespace firesteel::io
