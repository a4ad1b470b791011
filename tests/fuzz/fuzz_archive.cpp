// The zip container, the lists of weights and their bounds.

#include "frontends/pt2/import.h"
#include "fuzzer.h"
#include "runtime/tensor/tensors.h"

namespace firesteel {

static void read_archive(std::string_view bytes) {
  pt2::Archive archive{io::Source(bytes)};
  const pt2::Imported imported = pt2::import_program(archive);
  for (const pt2::StoredTensor& stored : imported.description.stored) {
    // With a stride of 0, a few bytes rightly stand for any number of elements.
    if (io::checked_byte_count(stored.dtype, stored.shape) > 1 << 20) continue;
    io::copy_of(archive.read_tensor(stored));
  }
}

}  // namespace firesteel

FIRESTEEL_FUZZER(firesteel::read_archive)
