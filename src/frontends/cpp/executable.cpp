#include "frontends/cpp/executable.h"

#include <algorithm>
#include <atomic>
#include <random>
#include <utility>

#include "frontends/cpp/lines.h"
#include "frontends/cpp/memory.h"
#include "runtime/executable/context.h"
#include "runtime/tensor/indirect.h"
#include "support/log.h"
#include "support/text.h"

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

CompiledGraph compile_as_asked(const Graph& graph, const CompileOptions& given) {
  Options options = with_environment(options_of(given));
  options.compile_threads = thread_count();
  return compile(graph, options);
}

void run_and_log_steps(const runtime::Program& program, std::span<void* const> arguments,
                       SymbolValues symbols) {
  std::vector<double> seconds(program.plan().steps.size());
  program.run(arguments, symbols, thread_count(), seconds);
  std::string lines;
  for (std::size_t i = 0; i < seconds.size(); ++i) {
    lines += text("{:10.1f} us  {}\n", 1e6 * seconds[i], program.plan().steps[i].name);
  }
  write_log(lines);
}

}  // namespace

Options options_of(const CompileOptions& given) {
  NamedOptions named{{"mode", given.mode}};
  if (given.freeze) named["freeze"] = true;
  if (!given.quantize.empty()) named["quantize"] = given.quantize;
  return read_options(named);
}

int thread_count() {
  if (const int chosen = chosen_threads.load(std::memory_order_relaxed)) return chosen;
  static const int standard = runtime::thread_count(0);
  return standard;
}

void set_thread_count(int count) { chosen_threads = runtime::thread_count(count); }

std::int64_t next_seed() { return static_cast<std::int64_t>(mix(mix(seed_counter()++, 0), 0)); }

// Mixed, so that neighbouring seeds do not give the same numbers a run apart.
void set_seed(std::uint64_t seed) { seed_counter() = mix(mix(seed, 0), 0); }

Executable::Executable(const Graph& graph, const CompileOptions& options)
    : compiled_(compile_as_asked(graph, options)), input_count_(graph.inputs.size()) {
  if (!graph.updates.empty()) is_written_.resize(input_count_);
  for (const Update& update : graph.updates) is_written_[update.input] = true;
  for (const PreparedValue& value : compiled_.prepared) {
    frozen_.insert(frozen_.end(), value.sources.begin(), value.sources.end());
  }
  log_times("a graph", compiled_.times);
}

std::vector<std::pair<int, int>> Executable::find_overlaps(
    std::span<const Tensor* const> inputs) const {
  if (is_written_.empty()) return {};
  std::vector<std::pair<Extent, int>> extents;
  extents.reserve(inputs.size());
  for (const Tensor* const input : inputs) extents.emplace_back(extent_of(*input), extents.size());
  std::ranges::sort(extents, {}, [](const auto& entry) { return entry.first.begin; });
  std::vector<std::pair<int, int>> overlaps;
  for (auto low = extents.begin(); low != extents.end(); ++low) {
    for (auto high = low + 1; high != extents.end() && high->first.overlaps(low->first); ++high) {
      if (is_written_[low->second]) overlaps.emplace_back(low->second, high->second);
      if (is_written_[high->second]) overlaps.emplace_back(high->second, low->second);
    }
  }
  return overlaps;
}

std::shared_ptr<const Executable::Prepared> Executable::prepare(
    std::span<const Tensor* const> inputs, std::vector<void*> arguments) const {
  const std::scoped_lock lock(mutex_);
  const auto is_same = [&](int input, const Tensor& source) {
    return arguments[input] == Access::memory(source).data;
  };
  if (prepared_ && std::ranges::equal(frozen_, prepared_->sources, is_same)) return prepared_;
  prepared_.reset();
  const auto fresh = std::make_shared<Prepared>();
  for (const int input : frozen_) fresh->sources.push_back(*inputs[input]);
  for (const PreparedValue& value : compiled_.prepared) {
    arguments.push_back(fresh->values.emplace_back(value.bytes).data());
  }
  compiled_.prepare->run(arguments, {}, thread_count());
  return prepared_ = fresh;
}

void Executable::run(std::span<const Tensor* const> inputs, std::span<const Tensor> outputs,
                     SymbolValues symbols, std::int64_t seed) const {
  std::vector<void*> arguments;
  arguments.reserve(compiled_.main.plan().argument_count);
  for (const Tensor* const input : inputs) arguments.push_back(Access::memory(*input).data);
  if (takes_seed(inputs.size())) arguments.push_back(&seed);
  std::shared_ptr<const Prepared> prepared;
  if (compiled_.prepare) {
    prepared = prepare(inputs, arguments);
    for (const runtime::Allocation& value : prepared->values) arguments.push_back(value.data());
  }
  for (const Tensor& output : outputs) arguments.push_back(Access::memory(output).data);
  static const bool logs_steps = logging("steps");
  if (logs_steps) return run_and_log_steps(compiled_.main, arguments, symbols);
  compiled_.main.run(arguments, symbols, thread_count());
}

}  // namespace firesteel::cpp
