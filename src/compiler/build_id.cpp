#include "compiler/build_id.h"

#include <elf.h>
#include <link.h>

#include <algorithm>
#include <cstdint>
#include <span>

namespace firesteel {
namespace {

using Segment = ElfW(Phdr);
using Note = ElfW(Nhdr);

// A note is a header, a name and a value. The last two start at multiples of `alignment`.
std::string_view find_in_notes(std::string_view notes, std::size_t alignment) {
  const auto aligned = [&](std::size_t at) { return (at + alignment - 1) / alignment * alignment; };
  for (std::size_t at = 0; at + sizeof(Note) <= notes.size();) {
    const Note& note = *reinterpret_cast<const Note*>(&notes[at]);
    const std::size_t value = aligned(at + sizeof note + note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(at + sizeof note).starts_with("GNU")) {
      return notes.substr(value, note.n_descsz);
    }
    at = aligned(value + note.n_descsz);
  }
  return {};
}

// Ends the search at the file that holds this function.
int look_in_file(dl_phdr_info* file, std::size_t /*bytes*/, void* result) {
  const std::span segments(file->dlpi_phdr, file->dlpi_phnum);
  const auto own = reinterpret_cast<std::uintptr_t>(&look_in_file) - file->dlpi_addr;
  const auto holds_it = [&](const Segment& segment) {
    return segment.p_type == PT_LOAD && own - segment.p_vaddr < segment.p_memsz;
  };
  if (std::ranges::none_of(segments, holds_it)) return 0;
  auto& id = *static_cast<std::string_view*>(result);
  for (const Segment& segment : segments) {
    if (segment.p_type != PT_NOTE || !id.empty()) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* const notes = reinterpret_cast<const char*>(file->dlpi_addr + segment.p_vaddr);
    id = find_in_notes({notes, segment.p_memsz}, std::max<std::size_t>(segment.p_align, 4));
  }
  return 1;
}

}  // namespace

std::string_view build_id() {
  static const std::string_view id = [] {
    std::string_view found;
    dl_iterate_phdr(look_in_file, &found);
    return found;
  }();
  return id;
}

}  // namespace firesteel
