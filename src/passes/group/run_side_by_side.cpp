#include "passes/group/run_side_by_side.h"

#include <algorithm>
#include <set>
#include <utility>

#include "passes/group/outside_control.h"
#include "passes/group/rows.h"

namespace firesteel::loop {
namespace {

// All of a group's operands are alive at once.
constexpr int kLargestGroup = 8;
// A kernel that moves further would leave its result to go cold.
constexpr int kFarthestMove = 4;

struct Effects {
  std::set<int> reads;
  std::set<int> writes;

  void add(const Effects& other) {
    reads.insert(other.reads.begin(), other.reads.end());
    writes.insert(other.writes.begin(), other.writes.end());
  }
  bool clashes_with(const Effects& other) const {
    const auto touches = [&](int id) {
      return other.reads.contains(id) || other.writes.contains(id);
    };
    return std::ranges::any_of(writes, touches) ||
           std::ranges::any_of(other.writes, [&](int id) { return reads.contains(id); });
  }
};

Effects effects_of(const Kernel& kernel, const Program& program) {
  // Faults keep their order, among themselves and with writes that the caller sees.
  constexpr int kFaults = -1;
  Effects effects;
  for (const TermRef& load : loads_in(kernel)) effects.reads.insert(load->id);
  for_each_root(kernel, [&](const TermRef& root, bool is_place) {
    if (!is_place) return;
    effects.writes.insert(root->id);
    if (program.buffers[root->id].kind == Buffer::Kind::Input) effects.reads.insert(kFaults);
  });
  if (!signature_of(kernel).faults.empty()) effects.writes.insert(kFaults);
  return effects;
}

}  // namespace

Program run_side_by_side(Program program, const CostModel& costs) {
  std::vector<Kernel> kernels = std::exchange(program.kernels, {});
  std::vector<Effects> effects;
  std::vector<bool> is_short;
  for (const Kernel& kernel : kernels) {
    effects.push_back(effects_of(kernel, program));
    is_short.push_back(!kernel.band && (!kernel.passes.empty() || scales_rows(kernel)) &&
                       costs.is_worth_running_beside(kernel));
  }
  const std::vector<bool> is_outermost = outside_control(kernels);
  std::vector<bool> is_placed(kernels.size());
  for (std::size_t first = 0; first < kernels.size(); ++first) {
    if (is_placed[first]) continue;
    program.kernels.push_back(std::move(kernels[first]));
    if (!is_short[first] || !is_outermost[first]) continue;
    Effects passed = effects[first];
    int members = 1;
    int skipped = 0;
    for (std::size_t next = first + 1; next < kernels.size() && is_outermost[next]; ++next) {
      if (members == kLargestGroup || skipped > kFarthestMove) break;
      if (is_placed[next]) continue;
      if (is_short[next] && !passed.clashes_with(effects[next])) {
        program.kernels.emplace_back(std::move(kernels[next])).link = Link::Beside;
        is_placed[next] = true;
        ++members;
      } else {
        ++skipped;
      }
      passed.add(effects[next]);
    }
  }
  return program;
}

}  // namespace firesteel::loop
