#include "harness/machines.h"

#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "harness/random.h"
#include "support/text.h"

namespace firesteel::harness {
namespace {

std::vector<Machine> find_machines() {
  const Target host = host_target();
  std::vector<Machine> all;
  for (const char* name : {"sse2", "avx2", "avx512", "neon"}) {
    const Target target = named_target(name);
    const bool same_family = target.triple[0] == host.triple[0];
    if (same_family && target.vector_bytes <= host.vector_bytes) all.push_back({name, target});
  }
  while (all.back().target.vector_bytes < 64) {
    Target wider = all.back().target;
    wider.vector_bytes *= 2;
    wider.vector_registers = 32;
    all.push_back({text("{} lanes", wider.lanes(DType::Float32)), wider});
  }
  return all;
}

class WalkingBackend final : public cpu::CpuBackend {
 public:
  WalkingBackend(Walk walk, const Target& target) : CpuBackend(target), walk_(std::move(walk)) {}

  Schedule choose_schedule(const loop::Kernel& kernel,
                           const loop::Program& program) const override {
    return follow(walk_, *this, kernel, program, CpuBackend::choose_schedule(kernel, program));
  }

 private:
  Walk walk_;
};

}  // namespace

const std::vector<Machine>& machines() {
  static const std::vector<Machine> kAll = find_machines();
  return kAll;
}

Machine with_tiny_caches(Machine machine) {
  machine.name += " with tiny caches";
  machine.target.level1_bytes = 1 << 10;
  machine.target.level2_bytes = 8 << 10;
  return machine;
}

Walk random_walk(std::uint64_t seed) {
  Random random(seed);
  Walk walk(random.between(1, 3));
  for (std::uint64_t& step : walk) step = random.bits();
  return walk;
}

Schedule follow(const Walk& walk, const Backend& backend, const loop::Kernel& kernel,
                const loop::Program& program, Schedule schedule) {
  for (const std::uint64_t step : walk) {
    const std::vector<Schedule> near = backend.neighbours(kernel, program, schedule);
    if (!near.empty()) schedule = near[step % near.size()];
  }
  return schedule;
}

std::shared_ptr<const Backend> backend_after(const Walk& walk, const Target& target) {
  return std::make_shared<WalkingBackend>(walk, target);
}

}  // namespace firesteel::harness
