#include "runtime/executable/executable.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace firesteel::runtime {

Executable::Executable(Signature signature, Code code, std::shared_ptr<WeightStore> store,
                       StepLog log)
    : signature_(std::move(signature)),
      writes_inputs_(std::ranges::any_of(signature_.inputs, &Port::is_written)),
      main_(std::move(code.main)),
      prepare_(std::move(code.prepare)),
      prepared_(std::move(code.prepared)),
      store_(std::move(store)),
      log_(std::move(log)) {
  std::set<int> sources;
  for (const PreparedValue& value : prepared_) {
    sources.insert(value.sources.begin(), value.sources.end());
  }
  frozen_inputs_.assign(sources.begin(), sources.end());
}

Executable::~Executable() {
  if (store_ && !prepared_.empty()) store_->forget(this);
}

bool Invocation::find_prepared(std::span<const Stamp> stamps) {
  held_ = executable_->store_->find(executable_, stamps);
  if (held_) std::ranges::copy(held_->addresses, prepared().begin());
  return held_ != nullptr;
}

void Invocation::prepare_in_store(std::span<const FrozenWeight> weights, int threads) {
  const auto compute = [&](std::span<void* const> values) {
    std::ranges::copy(values, prepared().begin());
    compute_prepared(threads);
  };
  held_ = executable_->store_->prepare(executable_, executable_->prepared_, weights, compute);
  std::ranges::copy(held_->addresses, prepared().begin());
}

void Invocation::compute_prepared(int threads, const ReadWeight& read_weight) {
  const Program& program = executable_->prepare_;
  const Plan& plan = program.plan();
  if (plan.steps.empty()) return;
  const std::vector<int> last = last_uses(plan);
  const Allocation workspace(program.workspace_bytes({}, threads));
  std::vector<void*> addresses(arguments().begin(), arguments().begin() + plan.argument_count);
  std::map<int, Tensor> borrowed;
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    for (const Place& place : plan.steps[step].buffers) {
      const bool is_input =
          place.kind == Place::Kind::Argument && std::cmp_less(place.index, input_count());
      if (!read_weight || !is_input || addresses[place.index] != nullptr) continue;
      addresses[place.index] = (borrowed[place.index] = read_weight(place.index)).data();
    }
    program.run_in(workspace.data(), step, step + 1, addresses, {}, threads);
    std::erase_if(borrowed, [&](const auto& weight) { return last[weight.first] == step; });
  }
}

void Invocation::run(std::span<const std::int64_t> symbols, int threads,
                     const StepListener& listener, std::byte* workspace, Exchange* exchange) const {
  const Program& program = executable_->main_;
  const std::size_t step_count = program.plan().steps.size();
  if (listener || !executable_->log_) {
    return program.run_in(workspace, 0, step_count, arguments(), symbols, threads, listener,
                          exchange);
  }
  std::vector<double> seconds(step_count);
  program.run_in(workspace, 0, step_count, arguments(), symbols, threads, step_timer(seconds),
                 exchange);
  executable_->log_(program.plan(), seconds);
}

std::vector<int> last_uses(const Plan& plan) {
  std::vector<int> last(plan.argument_count, -1);
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    for (const Place& place : plan.steps[step].buffers) {
      if (place.kind == Place::Kind::Argument) last[place.index] = step;
    }
  }
  return last;
}

}  // namespace firesteel::runtime
