#include "gpu/driver.h"

#include "support/text.h"

namespace firesteel::gpu {
namespace {

std::string describe(const Driver& from, int status) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (from.get_error_name(status, &name) != 0 || from.get_error_string(status, &meaning) != 0) {
    return text("error {}", status);
  }
  return text("{} ({})", meaning, name);
}

Driver start_driver() {
  Driver started;
  if (!started.library.problem().empty()) {
    fail(ErrorKind::Invalid,
         "the device 'cuda' needs NVIDIA's driver, release 525 or later, which cannot be opened "
         "here: {}",
         started.library.problem());
  }
  if (const int status = started.init(0)) {
    fail(ErrorKind::Invalid, "the device 'cuda' needs a GPU, but NVIDIA's driver says: {}",
         describe(started, status));
  }
  int version = 0;
  if (started.get_version(&version) != 0 || version < Driver::kOldestVersion) {
    fail(ErrorKind::Invalid,
         "the device 'cuda' needs NVIDIA's driver for CUDA 12, release 525 or later, but this one "
         "is for CUDA {}.{}",
         version / 1000, version % 1000 / 10);
  }
  return started;
}

}  // namespace

const Driver& driver() {
  static const Driver* const started = new Driver(start_driver());  // It outlives all statics.
  return *started;
}

void fail_in_driver(const char* function, int status) {
  fail(status == Driver::kOutOfMemory ? ErrorKind::OutOfMemory : ErrorKind::Runtime,
       "CUDA error in {}: {}", function, describe(driver(), status));
}

}  // namespace firesteel::gpu
