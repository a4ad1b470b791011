#include "compiler/compile.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <utility>

#include "compiler/autotune.h"
#include "compiler/check_instructions.h"
#include "compiler/details.h"
#include "compiler/gpu_backend.h"
#include "compiler/graph_cache.h"
#include "compiler/machine_code.h"
#include "compiler/make_kernels.h"
#include "compiler/make_plan.h"
#include "compiler/optimize.h"
#include "compiler/round_weights.h"
#include "compiler/schedule_program.h"
#include "passes/rewrite/flatten_control.h"
#include "passes/rewrite/quantize.h"
#include "passes/rewrite/rebuild.h"
#include "passes/rewrite/share_tables.h"
#include "passes/rewrite/split_frozen.h"
#include "passes/rewrite/store_rounded.h"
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

std::vector<std::string> symbols_of(const GeneratedGraph& generated) {
  std::vector<std::string> symbols = generated.main.symbols;
  std::ranges::copy(generated.prepare.symbols, std::back_inserter(symbols));
  return symbols;
}

CompiledGraph link_plans(GeneratedGraph generated, const MachineCode& machine) {
  CompiledGraph compiled{.main = link(std::move(generated.main), machine),
                         .prepared = std::move(generated.prepared),
                         .quantized_products = generated.quantized_products,
                         .from_cache = machine.from_cache};
  if (!compiled.prepared.empty()) compiled.prepare = link(std::move(generated.prepare), machine);
  return compiled;
}

rewrite::Marked rewrite_graph(const Graph& original, const Options& options,
                              rewrite::StoredWeights* stored) {
  const Graph graph = rewrite::flatten_control(original, is_for_gpu(*options.backend));
  rewrite::Marked marked = options.quantize
                               ? rewrite::mark_for_quantization(graph, options.weight_bits)
                               : rewrite::Marked{};
  marked.graph = optimize(options.quantize ? marked.graph : graph, options.backend->cost_model(),
                          options.rounding, stored);
  if (stored != nullptr && stored->rounds_tables)
    marked.graph = rewrite::share_tables(marked.graph);
  return marked;
}

GeneratedGraph generate(const Graph& graph, const rewrite::Marked& rewritten,
                        const Options& options, const std::string& prefix, Details* details,
                        Stopwatch& stopwatch) {
  const Backend& backend = *options.backend;
  const CostModel& costs = backend.cost_model();
  const Graph& optimized = rewritten.graph;
  const rewrite::Split split = rewrite::split_frozen(optimized);
  stopwatch.lap("rewrite");

  const loop::Program main = group_kernels(make_kernels(split.main, costs), costs);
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
      .quantized_products = rewritten.products};
  stopwatch.lap("plan");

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

// The code uses only instructions that have passed their check. If one fails, all starts again for
// a back end without it.
CompiledGraph compile_to_run(const Graph& graph, Options options, std::vector<RoundedPart>* parts,
                             Stopwatch& stopwatch) {
  const auto passes_checks = [&](std::span<const DotUse> dots) {
    const std::shared_ptr<const Backend> lesser = backend_after_checks(dots, options);
    if (lesser) options.backend = lesser;
    return !lesser;
  };

  const GraphCache cache(graph, options, parts != nullptr);
  if (std::optional<GraphCache::Entry> entry = cache.read()) {
    if (!passes_checks(entry->dots)) return compile_to_run(graph, options, parts, stopwatch);
    MachineCode machine =
        load_machine_code(entry->objects, symbols_of(entry->generated), *options.backend);
    machine.from_cache = true;
    if (parts != nullptr) *parts = std::move(entry->parts);
    stopwatch.lap("cache");
    return link_plans(std::move(entry->generated), machine);
  }
  stopwatch.lap("cache");

  rewrite::StoredWeights stored{.rounds_tables = true};
  const rewrite::Marked rewritten =
      rewrite_graph(graph, options, parts != nullptr ? &stored : nullptr);
  const std::vector<DotUse> dots = dots_in(rewritten.graph, *options.backend);
  if (!passes_checks(dots)) return compile_to_run(graph, options, parts, stopwatch);
  const auto details = options.keep_details ? std::make_shared<Details>() : nullptr;
  GeneratedGraph generated = generate(graph, rewritten, options, "", details.get(), stopwatch);
  const MachineCode machine = machine_code(*generated.code, symbols_of(generated), *options.backend,
                                           options.cache_directory, options.compile_threads);
  if (parts != nullptr) *parts = describe_parts(stored);
  cache.write(generated, dots, machine.key, describe_parts(stored));
  CompiledGraph compiled = link_plans(std::move(generated), machine);
  compiled.details = details;
  stopwatch.lap("machine code");
  return compiled;
}

CompiledGraph compile_on_large_stack(const Graph& graph, const Options& options,
                                     std::vector<RoundedPart>* parts) {
  std::optional<CompiledGraph> compiled;
  with_large_stack([&] {
    Stopwatch stopwatch;
    compiled = compile_to_run(graph, options, parts, stopwatch);
    compiled->times = std::move(stopwatch).finish();
  });
  return std::move(compiled).value();  // NOLINT(bugprone-unchecked-optional-access)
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
  Stopwatch stopwatch;
  GeneratedGraph generated =
      generate(graph, rewrite_graph(graph, options, stored), options, prefix, details, stopwatch);
  generated.times = std::move(stopwatch).finish();
  return generated;
}

CompiledGraph compile(const Graph& graph, const Options& options) {
  return compile_on_large_stack(graph, options, nullptr);
}

CompiledGraph compile_for_rounded(const Graph& graph, const Options& options,
                                  std::vector<RoundedPart>& parts) {
  return compile_on_large_stack(graph, options, &parts);
}

}  // namespace firesteel
