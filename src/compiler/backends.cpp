#include "compiler/backends.h"

#include "backends/cpu/cpu_backend.h"

namespace firesteel {

std::shared_ptr<const Backend> backend_for(const Target& target) {
  return std::make_shared<cpu::CpuBackend>(target);
}

Target host_target() { return cpu::host(); }

std::shared_ptr<const Backend> host_backend() {
  static const std::shared_ptr<const Backend> host = backend_for(cpu::host());
  return host;
}

}  // namespace firesteel
