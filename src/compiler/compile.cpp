#include "compiler/compile.h"

#include <chrono>
#include <set>
#include <utility>

#include "compiler/autotune.h"
#include "compiler/details.h"
#include "compiler/machine_code.h"
#include "compiler/make_plan.h"
#include "ir/graph/print.h"
#include "ir/loop/lineage.h"
#include "ir/loop/print.h"
#include "passes/lower/lower.h"
#include "passes/rewrite/quantize.h"
#include "passes/rewrite/rebuild.h"
#include "passes/rewrite/split_frozen.h"
#include "support/log.h"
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

Target target_of(const Options& options) {
  return options.target ? *options.target : host_target();
}

loop::Program lower_and_log(const Graph& graph) {
  if (logging("graph")) write_log(to_string(graph));
  loop::Program program = loop::lower(graph);
  if (logging("fusion")) write_log(describe_fusion(program));
  if (logging("loops")) write_log(to_string(program));
  return program;
}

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

// The functions of `code` move to the end of `functions`.
UnlinkedPlan plan_part(const Graph& part, const loop::Program& program, GeneratedProgram code,
                       std::vector<vector_ir::Function>& functions) {
  UnlinkedPlan unlinked{make_plan(part, program, code), code.function_of_kernel};
  for (int& position : unlinked.functions) position += static_cast<int>(functions.size());
  std::ranges::move(code.functions, std::back_inserter(functions));
  return unlinked;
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
                              Details* details) {
  const Target target = target_of(options);
  Stopwatch stopwatch;

  const rewrite::Marked marked =
      options.quantize ? rewrite::mark_for_quantization(graph) : rewrite::Marked{graph};
  const rewrite::Split split =
      rewrite::split_frozen(optimize(marked.graph, target, options.rounds_to_bfloat16));
  stopwatch.lap("rewrite");

  const loop::Program main = lower_and_log(split.main);
  const loop::Program prepare =
      split.sources.empty() ? loop::Program{} : lower_and_log(split.prepare);
  stopwatch.lap("lower");

  std::vector<Target> tuned;
  if (options.autotune) {
    tuned = tune_schedules(split.main, main, target, options);
    stopwatch.lap("autotune");
  }

  GeneratedProgram main_code = generate_program(main, target, prefix, false, tuned);
  GeneratedProgram prepare_code = generate_program(prepare, target, prefix + "prepare_", true);
  stopwatch.lap("generate");

  if (details != nullptr) *details = {target, count_operators(graph), main, main_code};

  GeneratedGraph generated{.prepared = describe_prepared(split),
                           .quantized_products = marked.products};
  generated.main = plan_part(split.main, main, std::move(main_code), generated.functions);
  generated.prepare =
      plan_part(split.prepare, prepare, std::move(prepare_code), generated.functions);
  stopwatch.lap("plan");
  generated.times = std::move(stopwatch).finish();
  return generated;
}

runtime::Program link(UnlinkedPlan unlinked, const MachineCode& machine) {
  for (std::size_t step = 0; step < unlinked.functions.size(); ++step) {
    unlinked.plan.steps[step].function = machine.functions[unlinked.functions[step]];
  }
  unlinked.plan.code = machine.keep_loaded;
  return runtime::Program(std::move(unlinked.plan));
}

CompiledGraph compile(const Graph& graph, const Options& options) {
  const auto details = options.keep_details ? std::make_shared<Details>() : nullptr;
  GeneratedGraph generated = generate_graph(graph, options, "", details.get());

  Stopwatch stopwatch;
  const MachineCode machine = machine_code(generated.functions, target_of(options),
                                           options.cache_directory, options.compile_threads);
  CompiledGraph compiled{.main = link(std::move(generated.main), machine),
                         .prepared = std::move(generated.prepared),
                         .times = std::move(generated.times),
                         .quantized_products = generated.quantized_products,
                         .from_cache = machine.from_cache,
                         .details = details};
  if (!compiled.prepared.empty()) compiled.prepare = link(std::move(generated.prepare), machine);
  stopwatch.lap("machine code");
  compiled.times.push_back(std::move(stopwatch).finish().front());
  return compiled;
}

}  // namespace firesteel
