// Launches all the steps of a plan on a GPU, in the caller's stream and memory.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "gpu/gpu.h"
#include "gpu/kernels.h"
#include "gpu/routine.h"
#include "runtime/plan/program.h"

namespace firesteel::gpu {

// Any number of threads may use it at once.
class Launcher {
 public:
  // Of each argument that has elements. Kernels read whole vectors without a test.
  static constexpr std::int64_t kAlignment = 16;
  static constexpr std::int64_t kAlignmentOfWorkspace = 256;

  // All that follows from the sizes of a call.
  struct Sized;

  struct Call {
    Sized* sized;
    std::span<void* const> arguments;  // As for runtime::Program::run, but on the device.
    void* workspace;                   // It must be the stream's own until the steps have run.
    Stream stream;
  };

  // Steps that were launched, and may yet meet a fault.
  class Pending {
   public:
    bool may_fault() const { return flag_ != nullptr; }
    // Waits for the last step that can, but no later one. Throws its Error if there was a fault,
    // after which the plan still works.
    void check() const;

   private:
    friend class Launcher;
    const Launcher* launcher_ = nullptr;
    std::shared_ptr<const FaultFlag> flag_;
  };

  Launcher(runtime::Plan plan, Gpu& gpu);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  ~Launcher();

  const runtime::Plan& plan() const { return plan_; }
  Gpu& gpu() const { return *gpu_; }

  // It is quick for sizes that have come before.
  std::shared_ptr<Sized> size_for(std::span<const std::int64_t> parameters, Precision precision);
  static std::int64_t workspace_bytes(const Sized& sized);

  // With a listener, each step is waited for. While the caller captures the stream, nothing can be
  // waited for: a fault in a replay is thrown by the next call outside a capture.
  [[nodiscard]] Pending launch(const Call& call, const runtime::StepListener& listener = {});

 private:
  // What launched steps refer to.
  struct OnDevice {
    Kernels kernels;
    std::vector<Resource> literals;
    std::shared_ptr<const FaultFlag> flag_for_captures;
  };

  void enqueue(const Call& call, std::size_t first, std::size_t last, const FaultFlag* flag,
               Stream stream);
  void enqueue_or_replay(const Call& call, std::size_t first, std::size_t last,
                         const FaultFlag* flag);
  void throw_if_set(const FaultFlag& flag) const;

  runtime::Plan plan_;
  Gpu* gpu_;
  std::vector<std::int64_t> fault_bases_;  // For each step, how many faults earlier ones have.
  std::size_t faulting_steps_ = 0;         // No step from here on can meet a fault.
  std::mutex mutex_;                       // Of all that follows, and of each Sized.
  std::unique_ptr<OnDevice> on_device_;
  bool was_captured_ = false;
  std::map<std::vector<std::int64_t>, std::shared_ptr<Sized>> sizes_;
};

}  // namespace firesteel::gpu
