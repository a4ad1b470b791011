#include "runtime/executable/model.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "runtime/tensor/tensors.h"

namespace firesteel::runtime {
namespace {

constexpr int kNever = -1;

// For each weight, the last step that reads it.
std::vector<int> last_uses(const runtime::Plan& plan, std::size_t weight_count) {
  std::vector<int> last(weight_count, kNever);
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    for (const auto [kind, index, shift] : plan.steps[step].buffers) {
      if (kind == runtime::Place::Kind::Argument && index < std::ssize(last)) last[index] = step;
    }
  }
  return last;
}

}  // namespace

Model::Model(Signature signature, Code code, const ReadWeight& read_weight, int threads)
    : signature_(std::move(signature)), program_(std::move(code.main)) {
  const std::vector<Weight>& weights = signature_.weights;
  const std::size_t input_count =
      weights.size() + signature_.inputs.size() + (signature_.has_seed ? 1 : 0);
  const std::vector<int> used = last_uses(program_.plan(), weights.size());

  // Weights that are read as they are get copied too: their file may be overwritten later.
  std::vector<std::optional<std::int64_t>> offsets(input_count);
  std::int64_t end = 0;
  const auto place = [&](std::int64_t bytes) {
    constexpr std::int64_t kUnit = runtime::Allocation::kAlignment;
    return std::exchange(end, end + ((bytes + kUnit - 1) / kUnit * kUnit));
  };
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (used[i] == kNever && !weights[i].is_written) continue;
    offsets[i] = place(io::checked_byte_count(weights[i].dtype, weights[i].shape));
  }
  for (const std::int64_t bytes : code.prepared_bytes) offsets.emplace_back(place(bytes));
  memory_ = runtime::Allocation(end);
  for (const auto& offset : offsets) {
    arguments_.push_back(offset ? memory_.data() + *offset : nullptr);
  }

  for (int i = 0; i < std::ssize(weights); ++i) {
    if (!offsets[i]) continue;
    std::ranges::copy(io::bytes_of(read_weight(i)), static_cast<char*>(arguments_[i]));
  }
  if (!code.prepare.steps.empty()) pack(std::move(code.prepare), read_weight, threads);
}

void Model::pack(runtime::Plan plan, const ReadWeight& read_weight, int threads) {
  const std::vector<int> last = last_uses(plan, signature_.weights.size());
  const runtime::Program prepare(std::move(plan));
  const runtime::Allocation workspace(prepare.workspace_bytes({}, threads));
  std::vector<void*> arguments = arguments_;
  std::vector<std::optional<Tensor>> borrowed(last.size());
  for (int step = 0; step < std::ssize(prepare.plan().steps); ++step) {
    std::vector<int> needed;
    for (const auto [kind, index, shift] : prepare.plan().steps[step].buffers) {
      if (kind != runtime::Place::Kind::Argument || index >= std::ssize(last)) continue;
      needed.push_back(index);
      if (arguments_[index] != nullptr || borrowed[index]) continue;
      arguments[index] = borrowed[index].emplace(read_weight(index)).data();
    }
    prepare.run_in(workspace.data(), step, step + 1, arguments, {}, threads);
    for (const int index : needed) {
      if (last[index] == step) borrowed[index].reset();
    }
  }
}

}  // namespace firesteel::runtime
