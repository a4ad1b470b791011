// A compiled graph: a list of steps over an arena and a team of threads.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/plan/formulas.h"
#include "support/error.h"

namespace firesteel::runtime {

// Does tasks [begin, end) of a kernel. `scratch` is the calling thread's own. A fault is reported
// by setting *fault to its position in Step::faults, plus one.
using KernelFunction = void (*)(void* const* buffers, const std::int64_t* parameters,
                                std::int64_t begin, std::int64_t end, void* scratch,
                                std::int32_t* fault);

struct Fault {
  ErrorKind kind;
  std::string message;
};

// Where a buffer is.
struct Place {
  enum class Kind : std::uint8_t { Argument, Literal, Arena };
  Kind kind;
  int index;  // Of the argument, of the literal, or of the formula for the offset in the arena.
  int shift = -1;  // Formula, if any: how many bytes further on the step takes it to start.
};

struct Step {
  std::string name;
  KernelFunction function = nullptr;
  std::vector<Place> buffers;
  int tasks = 0;  // Formula: how many independent tasks there are.
  int work = 0;   // Formula: roughly how many vector instructions they take together.
  std::vector<Fault> faults;
};

// What a GPU does for a step, as in backends/backend.h.
struct DeviceStep {
  struct Grid {
    std::string symbol;
    int blocks = 0;  // Formula.
    int threads = 0;
    int shared_bytes = 0;
  };
  std::vector<Grid> grids;
  std::string routine;
  std::vector<int> routine_arguments;  // Formulas.
};

// Hears, on the calling thread, the position of each step as it begins, and then the number of
// steps. Other threads go on meanwhile. It must not throw.
using StepListener = std::function<void(std::size_t step)>;

// Runs all of a plan's steps elsewhere, on arguments in the host's memory.
using Delegate =
    std::function<void(std::span<void* const> arguments, std::span<const std::int64_t> parameters,
                       const StepListener& listener)>;

struct Plan {
  int argument_count = 0;
  Formulas formulas;
  std::vector<Step> steps;
  int arena_bytes = 0;    // Formula.
  int scratch_bytes = 0;  // Formula, for each thread.
  std::vector<std::shared_ptr<const std::vector<std::byte>>> literals;
  std::shared_ptr<const void> code;      // Keeps the functions loaded.
  std::vector<DeviceStep> device_steps;  // One for each step, if the plan is for a GPU.
  Delegate delegate;
};

// A listener that adds the time of each step to `seconds`.
StepListener step_timer(std::span<double> seconds);

class WorkspaceClient;

class Program {
 public:
  explicit Program(Plan plan);

  // `arguments` holds the address of the first element of each input and then of each output.
  // Throws on a fault, after which the program still works. Any number of threads may call at once.
  // If `step_seconds` is given, the time of each step is added to it.
  void run(std::span<void* const> arguments, std::span<const std::int64_t> parameters, int threads,
           std::span<double> step_seconds = {}) const;

  // The memory that a call needs beside its arguments.
  std::int64_t workspace_bytes(std::span<const std::int64_t> parameters, int threads) const;
  // Runs steps [first, last) in the caller's memory, which has `workspace_bytes` and the alignment
  // of an Allocation. What earlier steps left there is what later ones read. If it is null, the
  // memory comes from the pool, as for `run`.
  void run_in(std::byte* memory, std::size_t first, std::size_t last,
              std::span<void* const> arguments, std::span<const std::int64_t> parameters,
              int threads, const StepListener& listener = {}) const;

  const Plan& plan() const { return plan_; }

 private:
  void execute(std::span<const Step> steps, std::byte* memory, std::span<void* const> arguments,
               std::span<const std::int64_t> parameters, int threads,
               const StepListener& listener) const;

  Plan plan_;
  std::vector<std::int64_t> fixed_values_;  // Of the formulas, if there are no parameters.
  std::size_t buffer_count_ = 0;            // Of all steps together.
  std::shared_ptr<const WorkspaceClient> workspaces_;
};

}  // namespace firesteel::runtime
