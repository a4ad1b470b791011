#include "gpu/launcher.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "gpu/graph_cache.h"
#include "support/log.h"
#include "support/text.h"

namespace firesteel::gpu {

struct Launcher::Sized {
  std::vector<std::int64_t> parameters;
  std::vector<std::int64_t> values;                // Of the formulas.
  std::vector<std::shared_ptr<Routine>> routines;  // For each step. Null where its grids run.
  // The workspace is the arena, and then one step's scratch memory.
  std::int64_t arena_bytes = 0;
  std::int64_t scratch_bytes = 0;
  GraphCache graphs;
};

namespace {

using runtime::DeviceStep;
using runtime::Place;

// Fewer steps are launched as quickly one by one.
constexpr std::size_t kLeastStepsInAGraph = 3;
// A sequence that grows has new sizes on each call.
constexpr std::size_t kMostSizes = 256;

template <typename Problem>
Problem read_problem(const DeviceStep& step, std::span<const std::int64_t> values) {
  Problem problem{};
  std::size_t next = 0;
  problem.for_each_number(
      [&](std::int64_t& number) { number = values[step.routine_arguments.at(next++)]; });
  return problem;
}

// Steps with equal problems share a routine.
std::vector<std::shared_ptr<Routine>> find_routines(const runtime::Plan& plan,
                                                    std::span<const std::int64_t> values, Gpu& gpu,
                                                    Precision precision) {
  using Product = MatrixProduct<std::int64_t>;
  std::map<std::vector<int>, std::shared_ptr<Routine>> known;
  std::vector<std::shared_ptr<Routine>> routines;
  for (const DeviceStep& step : plan.device_steps) {
    const auto [entry, is_new] = known.try_emplace(step.routine_arguments);
    if (is_new && !step.routine.empty()) {
      entry->second =
          step.routine == Product::kRoutine
              ? find_routine(read_problem<Product>(step, values), gpu, precision)
              : find_routine(read_problem<Convolution<std::int64_t>>(step, values), gpu, precision);
      if (logging("schedules")) {
        write_log(text("{}: {} {}\n", plan.steps[routines.size()].name, step.routine,
                       entry->second ? "takes it" : "declines, so the generated kernel runs"));
      }
    }
    routines.push_back(entry->second);
  }
  return routines;
}

}  // namespace

Launcher::Launcher(runtime::Plan plan, Gpu& gpu) : plan_(std::move(plan)), gpu_(&gpu) {
  if (plan_.device_steps.size() != plan_.steps.size()) {
    fail(ErrorKind::Internal, "a plan for a CPU cannot run on a GPU");
  }
  std::int64_t faults = 0;
  for (const runtime::Step& step : plan_.steps) {
    fault_bases_.push_back(std::exchange(faults, faults + std::ssize(step.faults)));
    if (!step.faults.empty()) faulting_steps_ = fault_bases_.size();
  }

  const Gpu::Scope scope(gpu);
  gpu.sweep();
  on_device_ = std::make_unique<OnDevice>(OnDevice{Kernels(plan_, gpu)});
  for (const auto& literal : plan_.literals) {
    on_device_->literals.push_back(gpu.upload(literal->data(), std::ssize(*literal)));
  }
  if (faulting_steps_ > 0) on_device_->flag_for_captures = gpu.borrow_flag();
  for (const DeviceStep& step : plan_.device_steps) {
    if (!step.routine.empty()) continue;
    for (const DeviceStep::Grid& grid : step.grids) on_device_->kernels.find(grid);
  }
}

// Nobody tells us when the caller's graphs are gone, so what they refer to stays.
Launcher::~Launcher() {
  if (was_captured_) static_cast<void>(on_device_.release());
}

std::shared_ptr<Launcher::Sized> Launcher::size_for(std::span<const std::int64_t> parameters,
                                                    Precision precision) {
  std::vector<std::int64_t> key = {precision.tf32_products ? 1 : 0,
                                   precision.tf32_convolutions ? 1 : 0};
  key.insert(key.end(), parameters.begin(), parameters.end());
  const std::scoped_lock lock(mutex_);
  if (const auto found = sizes_.find(key); found != sizes_.end()) return found->second;

  auto sized = std::make_shared<Sized>(
      Sized{{parameters.begin(), parameters.end()}, plan_.formulas.evaluate(parameters)});
  // Kernels also take the found ones, which a refused call or an unrolled loop leaves unused.
  sized->parameters.resize(parameters.size() + plan_.formulas.found_count);
  const std::vector<std::int64_t>& values = sized->values;
  for (const DeviceStep& step : plan_.device_steps) {
    for (const DeviceStep::Grid& grid : step.grids) {
      if (values[grid.blocks] <= std::numeric_limits<std::int32_t>::max()) continue;
      fail(ErrorKind::Invalid, "the kernel {} needs {} blocks, which is more than a GPU launches",
           grid.symbol, values[grid.blocks]);
    }
  }
  const Gpu::Scope scope(*gpu_);
  sized->routines = find_routines(plan_, values, *gpu_, precision);
  sized->arena_bytes = (values[plan_.arena_bytes] + kAlignmentOfWorkspace - 1) /
                       kAlignmentOfWorkspace * kAlignmentOfWorkspace;
  sized->scratch_bytes = values[plan_.scratch_bytes];
  for (const std::shared_ptr<Routine>& routine : sized->routines) {
    if (routine) sized->scratch_bytes = std::max(sized->scratch_bytes, routine->workspace_bytes());
  }
  if (sizes_.size() >= kMostSizes) sizes_.clear();
  return sizes_[std::move(key)] = sized;
}

std::int64_t Launcher::workspace_bytes(const Sized& sized) {
  return sized.arena_bytes + sized.scratch_bytes;
}

Launcher::Pending Launcher::launch(const Call& call, const runtime::StepListener& listener) {
  const std::size_t steps = plan_.steps.size();
  const std::scoped_lock lock(mutex_);
  const Gpu::Scope scope(*gpu_);
  const FaultFlag* const flag_for_captures = on_device_->flag_for_captures.get();
  int is_capturing = 0;
  checked(driver().is_capturing, call.stream, &is_capturing);
  if (is_capturing != 0) {
    was_captured_ = true;
    enqueue(call, 0, steps, flag_for_captures, call.stream);
    return {};
  }

  Pending pending;
  if (faulting_steps_ > 0) {
    throw_if_set(*flag_for_captures);
    pending.launcher_ = this;
    pending.flag_ = gpu_->borrow_flag();
  }
  const FaultFlag* const flag = pending.flag_.get();
  if (listener) {
    for (std::size_t step = 0; step <= steps; ++step) {
      checked(driver().synchronize_stream, call.stream);
      listener(step);
      if (step < steps) enqueue(call, step, step + 1, flag, call.stream);
    }
  } else {
    enqueue_or_replay(call, 0, faulting_steps_, flag);
  }
  if (flag != nullptr) checked(driver().record_event, flag->event, call.stream);
  // The GPU has these to do while the host waits for the event.
  if (!listener) enqueue_or_replay(call, faulting_steps_, steps, nullptr);
  return pending;
}

void Launcher::enqueue_or_replay(const Call& call, std::size_t first, std::size_t last,
                                 const FaultFlag* flag) {
  const auto enqueue_on = [&](Stream stream) { enqueue(call, first, last, flag, stream); };
  if (last - first < kLeastStepsInAGraph) return enqueue_on(call.stream);
  // The flag also tells a plan's two parts apart.
  GraphCache::Key key = {flag, call.workspace};
  key.insert(key.end(), call.arguments.begin(), call.arguments.end());
  call.sized->graphs.launch(key, *gpu_, call.stream, enqueue_on);
}

// Every parameter of a kernel has eight bytes: its buffers, the plan's parameters, the scratch
// memory, the flag, and the number of faults in earlier steps.
void Launcher::enqueue(const Call& call, std::size_t first, std::size_t last, const FaultFlag* flag,
                       Stream stream) {
  Sized& sized = *call.sized;
  const auto shifted = [](void* address, std::int64_t bytes) {
    return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(address) + bytes);
  };
  void* scratch = shifted(call.workspace, sized.arena_bytes);
  void* flag_address = flag != nullptr ? flag->on_device : nullptr;
  std::vector<void*> buffers;
  std::vector<void*> parameters;
  for (std::size_t step = first; step < last; ++step) {
    buffers.clear();
    for (const auto [kind, index, shift] : plan_.steps[step].buffers) {
      void* address = nullptr;
      switch (kind) {
        case Place::Kind::Argument: address = call.arguments[index]; break;
        case Place::Kind::Arena: address = shifted(call.workspace, sized.values[index]); break;
        case Place::Kind::Literal: address = on_device_->literals[index].get(); break;
        case Place::Kind::Block: break;  // No plan for a GPU has any.
      }
      buffers.push_back(shift >= 0 ? shifted(address, sized.values[shift]) : address);
    }
    std::shared_ptr<Routine>& routine = sized.routines[step];
    if (routine && routine->launch(buffers, scratch, stream)) continue;
    routine = nullptr;

    parameters.clear();
    for (void*& buffer : buffers) parameters.push_back(static_cast<void*>(&buffer));
    for (std::int64_t& parameter : sized.parameters) parameters.push_back(&parameter);
    parameters.insert(parameters.end(), {static_cast<void*>(&scratch),
                                         static_cast<void*>(&flag_address), &fault_bases_[step]});
    for (const DeviceStep::Grid& grid : plan_.device_steps[step].grids) {
      const auto blocks = static_cast<unsigned>(sized.values[grid.blocks]);
      if (sized.values[grid.blocks] <= 0) continue;
      checked(driver().launch_kernel, on_device_->kernels.find(grid), blocks, 1U, 1U, grid.threads,
              1U, 1U, grid.shared_bytes, stream, parameters.data(), nullptr);
    }
  }
}

void Launcher::throw_if_set(const FaultFlag& flag) const {
  const std::int64_t position = *flag.on_host - 1;
  if (position < 0) return;
  *flag.on_host = 0;
  const auto base = std::ranges::upper_bound(fault_bases_, position) - 1;
  const runtime::Fault& fault =
      plan_.steps[base - fault_bases_.begin()].faults.at(position - *base);
  throw Error(fault.kind, fault.message);
}

void Launcher::Pending::check() const {
  if (!flag_) return;
  const Gpu::Scope scope(*launcher_->gpu_);
  checked(driver().synchronize_event, flag_->event);
  launcher_->throw_if_set(*flag_);
}

}  // namespace firesteel::gpu
