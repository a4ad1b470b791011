// Files that get mistaken for a .pt2. Each error says what the file is, and what to do instead.
#pragma once

#include <span>
#include <string_view>

#include "formats/zip.h"

namespace firesteel::pt2 {

// For a file that is no zip archive.
[[noreturn]] void refuse_other_file(std::string_view bytes);
[[noreturn]] void refuse_other_archive(std::span<const io::ZipEntry> entries);

}  // namespace firesteel::pt2
