// Files that get mistaken for a .pt2.
#pragma once

#include "formats/source.h"

namespace firesteel::pt2 {

// The error says what the file is, and what to do instead.
[[noreturn]] void refuse_other_file(const io::Source& file);

}  // namespace firesteel::pt2
