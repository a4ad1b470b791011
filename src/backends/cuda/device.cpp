#include "backends/cuda/device.h"

#include "support/text.h"

namespace firesteel::cuda {

Device typical_device(int capability) {
  if (capability < 80) {
    fail(ErrorKind::Unsupported, "a GPU of compute capability 8.0 or later is needed, not {}.{}",
         capability / 10, capability % 10);
  }
  if (capability == 80) return {capability, 108, 163 << 10};
  if (capability == 90 || capability == 100) return {capability};
  return {capability, 80, 99 << 10};
}

}  // namespace firesteel::cuda
