#pragma once

#include <string_view>
#include <vector>

#include "backends/cpu/generators.h"

namespace firesteel::cpu {

struct AttentionSchedule {
  static constexpr std::string_view kStrategy = "attention";

  void for_each_setting(const auto& /*visit*/) {}
};

inline std::vector<AttentionSchedule> neighbours(const Problem& /*problem*/,
                                                 const AttentionSchedule& /*schedule*/) {
  return {};
}
inline Workload emit(Emitter& emitter, const Problem& problem,
                     const AttentionSchedule& /*schedule*/) {
  return emit(emitter, problem.kernel, std::get<loop::Attention>(problem.kernel.form));
}

}  // namespace firesteel::cpu
