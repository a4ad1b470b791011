#include "compiler/schedule_program.h"

#include <unordered_map>

#include "ir/loop/identity.h"
#include "ir/loop/lineage.h"
#include "support/text.h"

namespace firesteel {

Schedules choose_schedules(const loop::Program& program, const Backend& backend) {
  Schedules schedules;
  std::unordered_map<loop::Identity, int, loop::Identity::Hash> positions;
  for (int i = 0; i < std::ssize(program.kernels); ++i) {
    const loop::Kernel& kernel = program.kernels[i];
    const auto [entry, is_new] =
        positions.try_emplace(identity_of(kernel, program), static_cast<int>(positions.size()));
    schedules.of_kernel.push_back(entry->second);
    if (is_new) schedules.distinct.push_back({i, backend.choose_schedule(kernel, program)});
  }
  return schedules;
}

std::string to_string(const Schedules& schedules, const loop::Program& program) {
  std::string lines;
  for (const auto& [kernel, schedule] : schedules.distinct) {
    lines += text("{}: {}\n", full_name_of(program.kernels[kernel], program), to_string(schedule));
  }
  return lines;
}

std::vector<Launch> emit_program(Module& code, const loop::Program& program,
                                 const Schedules& schedules, std::string_view prefix,
                                 bool runs_once) {
  std::vector<Launch> launches;
  for (const auto& [position, schedule] : schedules.distinct) {
    const loop::Kernel& kernel = program.kernels[position];
    const std::string name =
        text("{}{}_{}", prefix, full_name_of(kernel, program), launches.size());
    launches.push_back(code.emit(kernel, program, schedule, name, runs_once));
  }
  return launches;
}

}  // namespace firesteel
