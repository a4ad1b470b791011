// One call of a plan. The kernels between two control steps run in one parallel region.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/plan/program.h"
#include "runtime/plan/workspace.h"

namespace firesteel::runtime {

// Neighbouring cache lines are fetched in pairs, so two threads' memory is kept that far apart.
// Throws if no machine has that much.
std::int64_t padded(std::int64_t bytes);

class Run {
 public:
  // `call` is of all the steps. Its buffers are the workspace's, and are filled in here.
  Run(const Plan& plan, Workspace& workspace, std::span<void* const> arguments, std::byte* arena,
      const Call& call)
      : plan_(plan), workspace_(workspace), arguments_(arguments), arena_(arena), call_(call) {}

  // For a plan without control steps.
  void straight();
  // The call's values must be the workspace's. `dependents` are those of the formulas.
  void with_controls(std::span<const std::vector<int>> dependents, Exchange& exchange);

 private:
  void* address_of(const Place& place);
  // Gives the end of what it has filled in.
  void** find_buffers(std::span<const Step> steps, void** buffers);
  // `part` is the call, but for its steps.
  void run_kernels(Call part, std::size_t first, std::size_t last);
  // Whether a loop's body is the same kernels with the same tasks in each of its rounds, whose
  // number is known. One parallel region then takes many rounds.
  bool is_regular_loop(std::size_t start) const;
  void run_regular_loop(std::size_t start);

  // Gives the position of the next step.
  std::size_t take_control_step(std::size_t position);
  void check_requirements(const Control& control) const;
  void set_parameter(int parameter, std::int64_t value);
  void find_sizes(const Step& step, const Control& control);
  bool has_another_round(const Step& step, const Control& control);
  void call_out(const Step& step, const Control& control);

  Allocation take_block(std::int64_t bytes);
  std::byte* block(int index);
  void release_blocks_before(std::size_t position);
  void hand_over_outputs();

  const Plan& plan_;
  Workspace& workspace_;
  std::span<void* const> arguments_;
  std::byte* arena_;
  Call call_;

  std::span<const std::vector<int>> dependents_;
  Exchange* exchange_ = nullptr;
  std::vector<Allocation> blocks_;
  std::vector<int> live_blocks_;
};

}  // namespace firesteel::runtime
