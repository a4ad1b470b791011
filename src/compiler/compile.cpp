#include "compiler/compile.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <utility>

#include "compiler/autotune.h"
#include "compiler/check_instructions.h"
#include "compiler/details.h"
#include "compiler/machine_code.h"
#include "compiler/make_kernels.h"
#include "compiler/make_plan.h"
#include "compiler/optimize.h"
#include "compiler/schedule_program.h"
#include "passes/rewrite/quantize.h"
#include "passes/rewrite/rebuild.h"
#include "passes/rewrite/split_frozen.h"
#include "support/log.h"
#include "support/stack.h"
#include "support/text.h"

namespace firesteel {
namespace {

class Stopwatch {
 public:
  // Ends a stage, which began when the one before it ended.
  void lap(std::string stage) {
    const Clock::time_point now = Clock::now();
    times_.push_back({std::move(stage), std::chrono::duration<double>(now - start_).count()});
    start_ = now;
  }
  std::vector<StageTime> finish() && { return std::move(times_); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
  std::vector<StageTime> times_;
};

// Each operator that was recorded has a source of its own.
int count_operators(const Graph& graph) {
  const std::vector<bool> live = rewrite::live_nodes(graph);
  std::set<int> sources;
  for (std::size_t id = 0; id < live.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (live[id] && node.source != 0 && node.primitive != Primitive::Input) {
      sources.insert(node.source);
    }
  }
  return static_cast<int>(sources.size());
}

std::vector<PreparedValue> describe_prepared(const rewrite::Split& split) {
  std::vector<PreparedValue> prepared;
  for (const Output& output : split.prepare.outputs) {
    const Type& type = split.prepare.nodes[output.node].type;
    prepared.push_back({product(type.shape).constant() * byte_size(type.dtype),
                        split.sources[prepared.size()], split.recipes[prepared.size()]});
  }
  return prepared;
}

CompiledGraph load(GeneratedGraph generated, const Options& options) {
  Stopwatch stopwatch;
  std::vector<std::string> symbols = generated.main.symbols;
  std::ranges::copy(generated.prepare.symbols, std::back_inserter(symbols));
  const MachineCode machine = machine_code(*generated.code, symbols, *options.backend,
                                           options.cache_directory, options.compile_threads);
  CompiledGraph compiled{.main = link(std::move(generated.main), machine),
                         .prepared = std::move(generated.prepared),
                         .times = std::move(generated.times),
                         .quantized_products = generated.quantized_products,
                         .from_cache = machine.from_cache};
  if (!compiled.prepared.empty()) compiled.prepare = link(std::move(generated.prepare), machine);
  stopwatch.lap("machine code");
  compiled.times.push_back(std::move(stopwatch).finish().front());
  return compiled;
}

// Code that `runs_here` uses only instructions that have passed their check, so the options may get
// another back end.
GeneratedGraph generate(const Graph& graph, Options& options, bool runs_here,
                        const std::string& prefix, Details* details,
                        rewrite::StoredWeights* stored) {
  const Backend& backend = *options.backend;
  const CostModel& costs = backend.cost_model();
  Stopwatch stopwatch;

  const rewrite::Marked marked = options.quantize
                                     ? rewrite::mark_for_quantization(graph, options.weight_bits)
                                     : rewrite::Marked{graph};
  const Graph optimized = optimize(marked.graph, costs, options.rounding, stored);
  if (auto lesser = runs_here ? backend_after_checks(optimized, options) : nullptr) {
    options.backend = std::move(lesser);
    return generate(graph, options, runs_here, prefix, details, stored);
  }
  const rewrite::Split split = rewrite::split_frozen(optimized);
  stopwatch.lap("rewrite");

  const loop::Program main = make_kernels(split.main, costs);
  const loop::Program prepare =
      split.sources.empty() ? loop::Program{} : make_kernels(split.prepare, costs);
  stopwatch.lap("lower");

  Schedules main_schedules = choose_schedules(main, backend);
  const Schedules prepare_schedules = choose_schedules(prepare, backend);
  stopwatch.lap("schedule");
  if (options.autotune) {
    main_schedules = tune_schedules(split.main, main, std::move(main_schedules), options);
    stopwatch.lap("autotune");
  }
  if (logging("schedules")) {
    write_log(to_string(main_schedules, main) + to_string(prepare_schedules, prepare));
  }

  const std::shared_ptr<Module> code = backend.new_module(prefix);
  const std::vector<Launch> main_launches = emit_program(*code, main, main_schedules);
  const std::vector<Launch> prepare_launches =
      emit_program(*code, prepare, prepare_schedules, "prepare_", /*runs_once=*/true);
  if (logging("code")) write_log(code->print());
  stopwatch.lap("generate");

  GeneratedGraph generated{
      .code = code,
      .main = make_plan(split.main, main, main_schedules, main_launches),
      .prepare = make_plan(split.prepare, prepare, prepare_schedules, prepare_launches),
      .prepared = describe_prepared(split),
      .quantized_products = marked.products};
  stopwatch.lap("plan");

  generated.times = std::move(stopwatch).finish();
  if (details != nullptr) {
    *details = {options.backend,
                count_operators(graph),
                main,
                main_schedules,
                main_launches,
                code,
                dots_in(optimized, backend)};
  }
  return generated;
}

}  // namespace

void log_times(std::string_view what, std::span<const StageTime> times) {
  if (!logging("time")) return;
  double total = 0;
  std::string lines;
  for (const auto& [stage, seconds] : times) {
    total += seconds;
    lines += text("{:10.1f} ms  {}\n", 1e3 * seconds, stage);
  }
  write_log(text("firesteel: {} compiled in {:.1f} ms\n{}", what, 1e3 * total, lines));
}

GeneratedGraph generate_graph(const Graph& graph, const Options& options, const std::string& prefix,
                              Details* details, rewrite::StoredWeights* stored) {
  Options own = options;
  return generate(graph, own, /*runs_here=*/false, prefix, details, stored);
}

CompiledGraph compile(const Graph& graph, const Options& options) {
  const auto details = options.keep_details ? std::make_shared<Details>() : nullptr;
  std::optional<CompiledGraph> compiled;
  with_large_stack([&] {
    Options own = options;
    compiled = load(generate(graph, own, /*runs_here=*/true, "", details.get(), nullptr), own);
    compiled->details = details;
  });
  return std::move(compiled).value();  // NOLINT(bugprone-unchecked-optional-access)
}

}  // namespace firesteel
