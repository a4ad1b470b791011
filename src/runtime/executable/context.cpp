#include "runtime/executable/context.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <random>
#include <utility>

#include "runtime/plan/cores.h"
#include "runtime/tensor/tensors.h"
#include "support/message.h"

namespace firesteel::runtime {
namespace {

bool overlap(const Tensor& first, const Tensor& second) {
  const std::string_view a = io::bytes_of(first);
  const std::string_view b = io::bytes_of(second);
  return !a.empty() && !b.empty() && std::less()(a.data(), b.data() + b.size()) &&
         std::less()(b.data(), a.data() + a.size());
}

// Kernels assume that what they write is nothing else that they read or write.
void require_distinct(const Signature& signature, std::span<const Tensor> inputs,
                      std::span<const Tensor> outputs) {
  const std::size_t count = inputs.size();
  const auto tensor = [&](std::size_t i) -> auto& {
    return i < count ? inputs[i] : outputs[i - count];
  };
  const auto port = [&](std::size_t i) -> auto& {
    return i < count ? signature.inputs[i] : signature.outputs[i - count];
  };
  for (std::size_t written = 0; written < count + outputs.size(); ++written) {
    if (written < count && !port(written).is_written) continue;
    for (std::size_t other = 0; other < std::max(count, written); ++other) {
      if (other == written || !overlap(tensor(written), tensor(other))) continue;
      io::refuse("'", port(written).name, "' is written, so it must not share memory with '",
                 port(other).name, "'. Pass a copy");
    }
  }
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
    : model_(std::move(model)), threads_(thread_count(threads)) {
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
    std::copy_n(static_cast<const char*>(model_->arguments()[position]), tensor.byte_count(),
                static_cast<char*>(tensor.data()));
  }
}

std::int64_t Context::workspace_bytes(const Sizes& sizes) const {
  return model_->program().workspace_bytes(sizes.symbols, threads_);
}

void Context::run(std::span<const Tensor> inputs, const Sizes& sizes,
                  std::span<const Tensor> outputs, std::byte* workspace,
                  const runtime::StepListener& listener) {
  const Signature& signature = model_->signature();
  require_distinct(signature, inputs, outputs);
  arguments_.assign(model_->arguments().begin(), model_->arguments().end());
  for (const auto& [position, tensor] : state_) arguments_[position] = tensor.data();
  std::size_t next = signature.weights.size();
  for (const Tensor& input : inputs) arguments_[next++] = input.data();
  if (signature.has_seed) {
    seed_ = static_cast<std::int64_t>(std::mt19937_64(seed_)());
    arguments_[next] = &seed_;
  }
  for (const Tensor& output : outputs) arguments_.push_back(output.data());
  const runtime::Program& program = model_->program();
  program.run_in(workspace, 0, program.plan().steps.size(), arguments_, sizes.symbols, threads_,
                 listener);
}

std::vector<Tensor> Context::run(std::span<const Tensor> inputs) {
  const Sizes sizes = bind_sizes(model_->signature(), inputs);
  std::vector<Tensor> outputs;
  for (const Port& port : model_->signature().outputs) {
    outputs.push_back(Tensor::empty(port.dtype, sizes.shape_of(port)));
  }
  run(inputs, sizes, outputs);
  return outputs;
}

}  // namespace firesteel::runtime
