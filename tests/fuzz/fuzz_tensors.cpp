// .npy, .npz and .safetensors files.

#include "formats/files.h"
#include "fuzzer.h"

namespace firesteel {

static void read_tensor_file(std::string_view bytes) {
  for (const io::NamedTensor& named : io::read_tensors(io::Source(bytes)))
    io::copy_of(named.tensor);
}

}  // namespace firesteel

FIRESTEEL_FUZZER(firesteel::read_tensor_file)
