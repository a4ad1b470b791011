// What a file is, so that one of the wrong kind is called by its name.
#pragma once

#include <cstdint>
#include <string_view>

namespace firesteel::io {

struct FileKind {
  // Kinds that call for the same advice.
  enum class Family : std::uint8_t {
    Npy,
    Npz,
    Safetensors,
    Zip,  // Whose entries have yet to be looked at.
    Pt2,
    Pickle,
    Model,   // In another framework's format.
    Packed,  // Compressed, or a container of files.
    LfsPointer,
    WebPage,
    Other,
  };
  Family family;
  std::string_view name;  // Follows "it is", as "a GGUF file" does.
};

// By its first bytes.
FileKind identify_file(std::string_view bytes);

}  // namespace firesteel::io
