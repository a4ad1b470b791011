// What a compiled graph does, as plain data: a list of steps over an arena.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/plan/formulas.h"
#include "support/dtype.h"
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
  enum class Kind : std::uint8_t { Argument, Literal, Arena, Block };
  Kind kind;
  int index;  // Of the argument, literal or block, or of the formula for the offset in the arena.
  int shift = -1;  // Formula, if any: how many bytes further on the step takes it to start.
};

struct Step {
  // How it runs with the step before it.
  enum class Link : std::uint8_t {
    After,
    Beside,  // Their tasks may run in any order.
    Chained  // They have the same tasks, and whoever takes one runs both on it, with one scratch.
  };

  std::string name;
  KernelFunction function = nullptr;
  std::vector<Place> buffers;
  int tasks = 0;  // Formula: how many independent tasks there are.
  int work = 0;   // Formula: roughly how many vector instructions they take together.
  std::vector<Fault> faults;
  int scratch_bytes =
      -1;            // Formula, if it holds a found size and so is not in Plan::scratch_bytes.
  int control = -1;  // If it is no kernel: its position in Plan::controls.
  // The strands of a loop's body share nothing that they write, so each may go at its own pace.
  int strand = 0;
  Link link = Link::After;
};

// Memory whose size a run finds. It is allocated when a step first needs it.
struct Block {
  int bytes = 0;  // Formula.
  int last_step = 0;
  int argument = -1;  // If it is an output, which the caller then gets.
};

// A step that the calling thread takes while no kernel runs.
struct Control {
  enum class Action : std::uint8_t {
    None,
    FindSizes,   // Its buffer holds the values of `found`.
    CallOut,     // Its buffers are the tensors.
    SkipUnless,  // Goes to `target` if its buffer holds false.
    Skip,        // Goes to `target`.
    StartLoop,   // Goes to `target`, which is the loop's Repeat.
    // Counts a round in `found`, and goes to `target` unless that is past `count` or its buffer, if
    // it has one, holds false.
    Repeat,
  };
  struct Found {
    int parameter = 0;
    std::int64_t minimum = 0;
    std::int64_t maximum = 0;
  };
  struct Requirement {
    int formula = 0;  // It must not be zero.
    std::string message;
  };
  struct Tensor {
    DType dtype = DType::Float32;
    std::vector<int> shape;  // Formulas.
  };
  struct Callee {
    std::string name;
    std::string settings;
    std::vector<int> arguments;  // Formulas.
    std::vector<Tensor> tensors;
    int operand_count = 0;  // The other tensors are results.
  };

  Action action = Action::None;
  std::string source;  // For messages.
  int target = 0;
  int count = 0;  // Formula.
  std::vector<Found> found;
  Callee callee;
  std::vector<Requirement> requirements;  // They are checked last.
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
// steps. Branches skip steps, and loops repeat them. Other threads go on meanwhile. It must not
// throw.
using StepListener = std::function<void(std::size_t step)>;

// Runs all of a plan's steps elsewhere, on arguments in the host's memory.
using Delegate =
    std::function<void(std::span<void* const> arguments, std::span<const std::int64_t> parameters,
                       const StepListener& listener)>;

struct Plan {
  int argument_count = 0;
  Formulas formulas;
  std::vector<Step> steps;
  std::vector<Control> controls;
  std::vector<Block> blocks;
  int arena_bytes = 0;    // Formula.
  int scratch_bytes = 0;  // Formula, for each thread.
  std::vector<std::shared_ptr<const std::vector<std::byte>>> literals;
  std::shared_ptr<const void> code;      // Keeps the functions loaded.
  std::vector<DeviceStep> device_steps;  // One for each step, if the plan is for a GPU.
  Delegate delegate;
};

}  // namespace firesteel::runtime
