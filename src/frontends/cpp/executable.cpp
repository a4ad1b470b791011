#include "frontends/cpp/executable.h"

#include <atomic>
#include <random>
#include <utility>

#include "frontends/cpp/lines.h"
#include "frontends/cpp/memory.h"
#include "runtime/executable/context.h"
#include "runtime/tensor/indirect.h"
#include "support/hash.h"

namespace firesteel::cpp {
namespace {

constinit std::atomic<int> chosen_threads = 0;

std::atomic<std::uint64_t>& seed_counter() {
  static std::atomic<std::uint64_t> counter = [] {
    std::random_device entropy;
    return std::uniform_int_distribution<std::uint64_t>()(entropy);
  }();
  return counter;
}

// No write to a Tensor is counted, so its address is all of its stamp.
void set_prepared(runtime::Invocation& call, const Executable& code,
                  std::span<const Tensor* const> inputs) {
  std::vector<runtime::Stamp> stamps;
  stamps.reserve(code.frozen_inputs().size());
  for (const int input : code.frozen_inputs()) stamps.push_back({call.input(input)});
  if (call.find_prepared(stamps)) return;
  std::vector<runtime::FrozenWeight> weights;
  for (const int input : code.frozen_inputs()) {
    weights.push_back({.input = input,
                       .view = runtime::view_of(*inputs[input]),
                       .stamp = stamps[weights.size()],
                       .keep_alive = Access::owner(*inputs[input])});
  }
  call.prepare_in_store(weights, thread_count());
}

}  // namespace

int thread_count() {
  if (const int chosen = chosen_threads.load(std::memory_order_relaxed)) return chosen;
  static const int standard = runtime::thread_count(0);
  return standard;
}

void set_thread_count(int count) { chosen_threads = runtime::thread_count(count); }

std::int64_t next_seed() { return static_cast<std::int64_t>(mix(mix(seed_counter()++, 0), 0)); }

// Mixed, so that neighbouring seeds do not give the same numbers a run apart.
void set_seed(std::uint64_t seed) { seed_counter() = mix(mix(seed, 0), 0); }

std::vector<std::pair<int, int>> find_overlaps(const Executable& code,
                                               std::span<const Tensor* const> inputs) {
  if (!code.writes_inputs()) return {};
  std::vector<runtime::Use> uses;
  uses.reserve(inputs.size());
  for (const Tensor* const input : inputs) {
    uses.push_back({extent_of(*input), code.signature().inputs[uses.size()].is_written});
  }
  return runtime::find_overlaps(uses);
}

Found run(const Executable& code, std::span<const Tensor* const> inputs,
          std::span<const Tensor> outputs, SymbolValues symbols, std::int64_t seed) {
  runtime::Invocation call(code);
  auto address = call.inputs().begin();
  for (const Tensor* const input : inputs) *address++ = Access::memory(*input).data;
  if (takes_seed(code, inputs.size())) *address = &seed;
  if (!code.prepared().empty()) set_prepared(call, code, inputs);
  address = call.outputs().begin();
  for (const Tensor& output : outputs) *address++ = Access::memory(output).data;
  const runtime::Plan& plan = code.program().plan();
  if (plan.controls.empty()) {
    call.run(symbols, thread_count());
    return {};
  }
  runtime::Exchange exchange;
  call.run(symbols, thread_count(), {}, nullptr, &exchange);
  Found found{{exchange.parameters.begin() + std::ssize(symbols), exchange.parameters.end()}};
  const auto first_output = static_cast<int>(plan.argument_count - outputs.size());
  for (auto& [argument, memory] : exchange.outputs)
    found.outputs.emplace(argument - first_output, std::move(memory));
  return found;
}

}  // namespace firesteel::cpp
