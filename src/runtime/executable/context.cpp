#include "runtime/executable/context.h"

#include <algorithm>
#include <cstdlib>
#include <random>
#include <utility>

#include "firesteel/interrupted.h"
#include "runtime/plan/cores.h"
#include "runtime/tensor/tensors.h"
#include "support/message.h"

namespace firesteel::runtime {
namespace {

void require_distinct(const Signature& signature, std::span<const Tensor> inputs,
                      std::span<const Tensor> outputs) {
  const std::size_t count = inputs.size();
  std::vector<Use> uses;
  uses.reserve(count + outputs.size());
  for (const Tensor& input : inputs) {
    uses.push_back({extent_of(view_of(input)), signature.inputs[uses.size()].is_written});
  }
  for (const Tensor& output : outputs) uses.push_back({extent_of(view_of(output)), true});
  const std::vector<std::pair<int, int>> overlaps = find_overlaps(uses);
  if (overlaps.empty()) return;
  const auto name = [&](std::size_t i) {
    return (i < count ? signature.inputs[i] : signature.outputs[i - count]).name;
  };
  io::refuse("'", name(overlaps[0].first), "' is written, so it must not share memory with '",
             name(overlaps[0].second), "'. Pass a copy");
}

}  // namespace

int thread_count(int requested) {
  if (requested < 0 || requested > kMostContextThreads) {
    io::refuse("the number of threads is ", requested, ", but must be from 1 to ",
               kMostContextThreads, ", or 0 for the default");
  }
  if (requested > 0) return requested;
  const char* const chosen = std::getenv("OMP_NUM_THREADS");
  const long count = chosen != nullptr ? std::strtol(chosen, nullptr, 10) : 0;
  return static_cast<int>(
      std::clamp<long>(count > 0 ? count : usable_cores(), 1, kMostContextThreads));
}

Context::Context(std::shared_ptr<const Model> model, int threads)
    : model_(std::move(model)), threads_(thread_count(threads)), call_(model_->call()) {
  const Signature& signature = model_->signature();
  for (int i = 0; i < std::ssize(signature.weights); ++i) {
    const Weight& weight = signature.weights[i];
    if (weight.is_written) state_[i] = Tensor::empty(weight.dtype, weight.shape);
  }
  reset();
  if (signature.has_seed) {
    std::random_device entropy;
    seed_ = std::uniform_int_distribution<std::int64_t>()(entropy);
  }
}

void Context::reset() {
  for (const auto& [position, tensor] : state_) {
    std::copy_n(static_cast<const char*>(model_->call().input(position)), tensor.byte_count(),
                static_cast<char*>(tensor.data()));
  }
}

std::int64_t Context::workspace_bytes(const Sizes& sizes) const {
  return model_->program().workspace_bytes(sizes.symbols, threads_);
}

std::vector<Tensor> Context::make_outputs(const Sizes& sizes) const {
  std::vector<Tensor> outputs;
  for (const Port& port : model_->signature().outputs) {
    outputs.push_back(model_->is_sized_by_run(outputs.size())
                          ? Tensor()
                          : Tensor::empty(port.dtype, sizes.shape_of(port)));
  }
  return outputs;
}

void Context::run(std::span<const Tensor> inputs, const Sizes& sizes, std::span<Tensor> outputs,
                  std::byte* workspace, const runtime::StepListener& listener) {
  const Signature& signature = model_->signature();
  const Plan& plan = model_->program().plan();
  Hooks& hooks = *hooks_;
  if (!plan.controls.empty() && hooks.before_run) hooks.before_run(plan);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (model_->is_sized_by_run(i)) outputs[i] = {};
  }
  require_distinct(signature, inputs, outputs);
  const std::span<void*> addresses = call_.inputs();
  for (const auto& [position, tensor] : state_) addresses[position] = tensor.data();
  std::size_t next = signature.weights.size();
  for (const Tensor& input : inputs) addresses[next++] = input.data();
  if (signature.has_seed) {
    seed_ = static_cast<std::int64_t>(std::mt19937_64(seed_)());
    addresses[next] = &seed_;
  }
  std::ranges::transform(outputs, call_.outputs().begin(),
                         [](const Tensor& output) { return output.data(); });
  if (plan.controls.empty()) return call_.run(sizes.symbols, threads_, listener, workspace);

  exchange_.call_out = hooks.call_out;
  exchange_.poll = [&hooks] {
    if (hooks.is_interrupted.load(std::memory_order_relaxed)) throw Interrupted();
    if (hooks.poll) hooks.poll();
  };
  call_.run(sizes.symbols, threads_, listener, workspace, &exchange_);
  if (!exchange_.outputs.empty()) take_outputs(sizes, outputs);
}

void Context::take_outputs(const Sizes& sizes, std::span<Tensor> outputs) {
  const Signature& signature = model_->signature();
  const Sizes found = signature.formulas.found_count == 0
                          ? sizes
                          : Sizes{{}, signature.formulas.evaluate(exchange_.parameters)};
  const std::size_t first = model_->program().plan().argument_count - outputs.size();
  for (auto& [argument, memory] : std::exchange(exchange_.outputs, {})) {
    const Port& port = signature.outputs[argument - first];
    const auto owner = std::make_shared<const Allocation>(std::move(memory));
    const std::vector<std::int64_t> shape = found.shape_of(port);
    if (std::ranges::count(shape, kUnknown) > 0 ||
        io::checked_byte_count(port.dtype, shape) > owner->bytes()) {
      throw Error(ErrorKind::Internal, "the run has not found the sizes of " + to_string(port));
    }
    outputs[argument - first] = Tensor::view(owner->data(), port.dtype, shape, owner);
  }
}

std::vector<Tensor> Context::run(std::span<const Tensor> inputs) {
  const Sizes sizes = bind_sizes(model_->signature(), inputs);
  std::vector<Tensor> outputs = make_outputs(sizes);
  run(inputs, sizes, outputs);
  return outputs;
}

}  // namespace firesteel::runtime
