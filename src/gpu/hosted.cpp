#include "gpu/hosted.h"

#include <utility>

#include "gpu/launcher.h"

namespace firesteel::gpu {
namespace {

std::int64_t bytes_of(DType dtype, std::span<const std::int64_t> shape) {
  std::int64_t bytes = byte_size(dtype);
  for (const std::int64_t size : shape) bytes *= size;
  return bytes;
}

std::vector<void*> addresses_of(std::span<const Resource> memory) {
  std::vector<void*> addresses;
  for (const Resource& resource : memory) addresses.push_back(resource.get());
  return addresses;
}

// An argument that is in the host's memory between calls.
struct Transfer {
  std::size_t on_host;  // Positions among the arguments.
  std::size_t on_device;
  std::int64_t bytes;
  bool is_read;
  bool is_written;
};

class HostedModel {
 public:
  HostedModel(runtime::Signature signature, runtime::Code code,
              const runtime::ReadWeight& read_weight, Gpu& gpu)
      : signature_(std::move(signature)), main_(std::move(code.main), gpu) {
    const Gpu::Scope scope(gpu);
    const std::vector<int> uses = last_uses(main_.plan());
    const std::vector<int> uses_to_prepare = last_uses(code.prepare);
    const std::size_t weights = signature_.weights.size();
    for (std::size_t i = 0; i < weights; ++i) {
      const bool is_used = uses[i] >= 0 || (!code.prepared.empty() && uses_to_prepare[i] >= 0);
      Resource& memory = resident_.emplace_back();
      if (!is_used || signature_.weights[i].is_written) continue;
      const Tensor weight = read_weight(static_cast<int>(i));
      memory = gpu.upload(weight.data(), weight.byte_count());
    }
    resident_.resize(weights + signature_.inputs.size() + (signature_.has_seed ? 1 : 0));
    for (const runtime::PreparedValue& value : code.prepared) {
      resident_.push_back(gpu.allocate(value.bytes));
    }
    if (!code.prepared.empty()) prepare(std::move(code.prepare));
    for (std::size_t i = 0; i < weights; ++i) {
      if (uses[i] < 0) resident_[i] = nullptr;
    }
    gpu.sweep();
  }

  const runtime::Plan& plan() const { return main_.plan(); }

  void run(std::span<void* const> arguments, std::span<const std::int64_t> parameters,
           const runtime::StepListener& listener) {
    const std::scoped_lock lock(mutex_);
    const Gpu::Scope scope(main_.gpu());
    const Stream stream = main_.gpu().stream();
    const std::shared_ptr<Launcher::Sized> sized = main_.size_for(parameters, {});
    const std::vector<Transfer> transfers = list_transfers(parameters);

    std::int64_t end = Launcher::workspace_bytes(*sized);
    std::vector<std::int64_t> offsets;
    for (const Transfer& transfer : transfers) {
      constexpr std::int64_t kUnit = Launcher::kAlignmentOfWorkspace;
      end = offsets.emplace_back((end + kUnit - 1) / kUnit * kUnit) + transfer.bytes;
    }
    reserve(end);
    std::vector<void*> addresses = addresses_of(resident_);
    addresses.resize(plan().argument_count);
    for (std::size_t i = 0; i < transfers.size(); ++i) {
      const auto& [on_host, on_device, bytes, is_read, is_written] = transfers[i];
      addresses[on_device] = static_cast<std::byte*>(memory_.get()) + offsets[i];
      if (!is_read) continue;
      checked(driver().upload, addresses[on_device], arguments[on_host], bytes, stream);
    }
    main_.launch({sized.get(), addresses, memory_.get(), stream}, listener).check();
    for (const auto& [on_host, on_device, bytes, is_read, is_written] : transfers) {
      if (!is_written) continue;
      checked(driver().download, arguments[on_host], addresses[on_device], bytes, stream);
    }
    checked(driver().synchronize_stream, stream);
  }

 private:
  void prepare(runtime::Plan plan) {
    Gpu& gpu = main_.gpu();
    Launcher launcher(std::move(plan), gpu);
    const std::shared_ptr<Launcher::Sized> sized = launcher.size_for({}, {});
    const Resource workspace = gpu.allocate(Launcher::workspace_bytes(*sized));
    launcher.launch({sized.get(), addresses_of(resident_), workspace.get(), gpu.stream()}).check();
    checked(driver().synchronize_stream, gpu.stream());
  }

  // Empty tensors need none.
  std::vector<Transfer> list_transfers(std::span<const std::int64_t> parameters) const {
    const runtime::Sizes sizes{{}, signature_.formulas.evaluate(parameters)};
    std::vector<Transfer> transfers;
    std::size_t on_host = 0;
    std::size_t on_device = 0;
    const auto add = [&](std::int64_t bytes, bool is_read, bool is_written) {
      if (bytes > 0) transfers.push_back({on_host, on_device, bytes, is_read, is_written});
      ++on_host;
      ++on_device;
    };
    for (const runtime::Weight& weight : signature_.weights) {
      add(weight.is_written ? bytes_of(weight.dtype, weight.shape) : 0, true, true);
    }
    for (const runtime::Port& port : signature_.inputs) {
      add(bytes_of(port.dtype, sizes.shape_of(port)), true, port.is_written);
    }
    if (signature_.has_seed) add(sizeof(std::int64_t), true, false);
    on_device = resident_.size();
    for (const runtime::Port& port : signature_.outputs) {
      add(bytes_of(port.dtype, sizes.shape_of(port)), false, true);
    }
    return transfers;
  }

  void reserve(std::int64_t bytes) {
    if (bytes <= reserved_bytes_) return;
    memory_ = nullptr;
    reserved_bytes_ = 0;
    main_.gpu().sweep();
    memory_ = main_.gpu().allocate(bytes);
    reserved_bytes_ = bytes;
  }

  runtime::Signature signature_;
  Launcher main_;
  std::vector<Resource> resident_;  // For each argument before the outputs. Many are null.
  std::mutex mutex_;
  Resource memory_;  // The workspace, and then what is transferred.
  std::int64_t reserved_bytes_ = 0;
};

}  // namespace

runtime::Code hosted(const runtime::Signature& signature, runtime::Code code,
                     const runtime::ReadWeight& read_weight, Gpu& gpu) {
  const int prepared_count = static_cast<int>(code.prepared.size());
  const auto model = std::make_shared<HostedModel>(signature, std::move(code), read_weight, gpu);
  // On the host it has no buffers and needs no memory.
  runtime::Plan plan{.argument_count = model->plan().argument_count - prepared_count,
                     .formulas = {model->plan().formulas.parameter_count,
                                  {{runtime::Formula::Kind::Constant, 0}}}};
  for (const runtime::Step& step : model->plan().steps) plan.steps.push_back({step.name});
  plan.delegate = std::bind_front(&HostedModel::run, model);
  return {std::move(plan)};
}

}  // namespace firesteel::gpu
