// All that the compiler knows of a device: what pays there, which schedule a kernel gets, what code
// follows from that, and how that code is launched.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/cost_model.h"
#include "backends/schedule.h"
#include "ir/loop/kernel.h"

namespace firesteel {

// One launch of a GPU's kernel.
struct Grid {
  std::string symbol;
  Size blocks;           // Along x. It may be 0, and is then skipped.
  int threads = 0;       // Of a block, along x.
  int shared_bytes = 0;  // Dynamic shared memory.
};

// A routine of the device's vendor that does all of a kernel's work.
struct LibraryCall {
  std::string routine;  // Empty if there is none.
  Shape arguments;
};

// How to launch a kernel. Once it is loaded for a CPU, its symbol is a runtime::KernelFunction,
// which takes the buffers of the kernel's signature, but for rows, and a range of the tasks.
struct Launch {
  std::string symbol;  // Empty for a control step.
  Size tasks;          // They are independent.
  Size work;           // Roughly how many instructions they take together.
  Size scratch_bytes;  // For each range that runs at the same time. On a GPU, for all of them.

  // On a GPU. The grids run in order, unless the library is there and takes the call.
  std::vector<Grid> grids;
  LibraryCall library;
};

// A function's machine code, for people to read.
struct Listing {
  std::string assembly;
  std::vector<std::string> callees;  // Those that the module defines.
};

// Kernels that are compiled together, and so may share subroutines.
class Module {
 public:
  virtual ~Module() = default;

  // Adds a kernel under a name that is new. The schedule is one that the back end gave for it. Code
  // that `runs_once` may be compiled with less effort.
  virtual Launch emit(const loop::Kernel& kernel, const loop::Program& program,
                      const Schedule& schedule, const std::string& name, bool runs_once) = 0;

  // With the back end's identity, these bytes decide the machine code.
  virtual std::string fingerprint() const = 0;
  // Object files that together define every symbol.
  virtual std::vector<std::string> compile(int threads) const = 0;

  // For logs and reports.
  virtual std::string print() const = 0;
  virtual Listing disassemble(const std::string& symbol) const = 0;
  virtual bool is_vectorised(const std::string& symbol) const = 0;
};

struct LoadedCode {
  std::vector<void*> addresses;
  std::shared_ptr<const void> memory;  // The code goes when the last copy of this does.
};

// Gives the address of a function of the runtime, or null.
using FindCallee = std::function<void*(std::string_view name)>;

// Two kernels that go as fast as the device can, which a report holds the others against. Each
// takes one buffer, and does as many rounds as it is given tasks.
struct Probes {
  std::unique_ptr<const Module> code;
  std::string computing;    // Multiply-adds in float32.
  double flops_in_a_round;  // Of that.
  std::string reading;      // Its parameter is the bytes of a round, a power of two.
};

// Any number of threads may use one at once.
class Backend {
 public:
  virtual ~Backend() = default;

  // Such as "znver3 with 256-bit vectors".
  virtual std::string description() const = 0;
  // It changes whenever the same module could give other machine code.
  virtual std::string identity() const = 0;

  virtual const CostModel& cost_model() const = 0;

  virtual Schedule choose_schedule(const loop::Kernel& kernel,
                                   const loop::Program& program) const = 0;
  // Schedules that are one decision away. Each gives right results, and so do its own neighbours.
  virtual std::vector<Schedule> neighbours(const loop::Kernel& kernel, const loop::Program& program,
                                           const Schedule& schedule) const = 0;

  // All of its symbols start with `prefix`.
  virtual std::unique_ptr<Module> new_module(const std::string& prefix) const = 0;
  // Makes a module's object files ready to run in this process. Throws if they cannot.
  virtual LoadedCode load(std::span<const std::string> objects,
                          std::span<const std::string> symbols,
                          const FindCallee& find_callee) const = 0;

  virtual Probes probes() const = 0;
};

}  // namespace firesteel
