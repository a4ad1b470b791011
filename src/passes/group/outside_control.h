#pragma once

#include <span>
#include <vector>

#include "ir/loop/kernel.h"

namespace firesteel::loop {

// For each kernel, whether it is neither a control step nor within a branch or a loop.
inline std::vector<bool> outside_control(std::span<const Kernel> kernels) {
  using enum Control::Action;
  std::vector<bool> outside;
  int depth = 0;
  for (const Kernel& kernel : kernels) {
    const auto* const control = std::get_if<Control>(&kernel.form);
    outside.push_back(depth == 0 && control == nullptr);
    if (control == nullptr) continue;
    if (control->action == If || control->action == Start) ++depth;
    if (control->action == End || control->action == Next) --depth;
  }
  return outside;
}

}  // namespace firesteel::loop
