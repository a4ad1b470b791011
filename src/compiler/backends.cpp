#include "compiler/backends.h"

#include "backends/cpu/cpu_backend.h"

namespace firesteel {

std::shared_ptr<const Backend> backend_for(const Target& target) {
  return std::make_shared<cpu::CpuBackend>(target);
}

Target host_target() { return cpu::host(); }

std::shared_ptr<const Backend> host_backend() { return backend_for(cpu::host()); }

}  // namespace firesteel
