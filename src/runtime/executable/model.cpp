#include "runtime/executable/model.h"

#include <algorithm>
#include <utility>

#include "runtime/tensor/tensors.h"

namespace firesteel::runtime {

Model::Model(Signature signature, Code code, const ReadWeight& read_weight, int threads,
             StepLog log)
    : executable_(std::move(signature), std::move(code), {}, std::move(log)),
      call_(executable_),
      sized_by_run_(executable_.signature().outputs.size()) {
  const std::size_t first_output = program().plan().argument_count - sized_by_run_.size();
  for (const Block& block : program().plan().blocks) {
    if (block.argument >= 0) sized_by_run_[block.argument - first_output] = true;
  }

  std::vector<std::pair<void**, std::int64_t>> offsets;
  std::int64_t end = 0;
  const auto place = [&](void*& address, std::int64_t bytes) {
    constexpr std::int64_t kUnit = Allocation::kAlignment;
    offsets.emplace_back(&address, std::exchange(end, end + ((bytes + kUnit - 1) / kUnit * kUnit)));
  };

  // Weights that are read as they are get copied too: their file may be overwritten later.
  const std::vector<Weight>& weights = executable_.signature().weights;
  const std::vector<int> last = last_uses(program().plan());
  std::vector<int> copied;
  for (int i = 0; i < std::ssize(weights); ++i) {
    if (last[i] < 0 && !weights[i].is_written) continue;
    copied.push_back(i);
    place(call_.inputs()[i], io::checked_byte_count(weights[i].dtype, weights[i].shape));
  }
  for (std::size_t i = 0; i < executable_.prepared().size(); ++i) {
    place(call_.prepared()[i], executable_.prepared()[i].bytes);
  }
  memory_ = Allocation(end);
  for (const auto& [address, offset] : offsets) *address = memory_.data() + offset;

  for (const int i : copied) {
    std::ranges::copy(io::bytes_of(read_weight(i)), static_cast<char*>(call_.inputs()[i]));
  }
  call_.compute_prepared(threads, read_weight);
}

}  // namespace firesteel::runtime
