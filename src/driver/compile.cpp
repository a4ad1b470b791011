#include "driver/compile.h"

#include <chrono>
#include <utility>

#include "cpu/register_tile.h"
#include "driver/machine_code.h"
#include "driver/make_plan.h"
#include "graph/print.h"
#include "loop/lower.h"
#include "loop/print.h"
#include "rewrite/expand.h"
#include "rewrite/expand_attention_gradient.h"
#include "rewrite/fold_scales.h"
#include "rewrite/pack_weights.h"
#include "rewrite/simplify.h"
#include "rewrite/split_frozen.h"
#include "support/log.h"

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

loop::Program lower_and_log(const Graph& graph) {
  if (logging("graph")) write_log(to_string(graph));
  loop::Program program = loop::lower(graph);
  if (logging("loops")) write_log(to_string(program));
  return program;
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

}  // namespace

Graph optimize(const Graph& graph, const Target& target) {
  const auto panel_width = [&](const Size& columns, DType dtype) {
    return cpu::choose_tile(columns, dtype, target).width();
  };
  Graph result = rewrite::simplify(graph);
  result = rewrite::fold_scales(result);
  result = rewrite::expand_attention_gradients(result);
  result = rewrite::expand_composites(result);
  result = rewrite::expand_thin_attention(result);
  result = rewrite::pack_weights(result, panel_width);
  return rewrite::simplify(result);
}

CompiledGraph compile(const Graph& graph, const Options& options) {
  const Target target = options.target ? *options.target : host_target();
  Stopwatch stopwatch;

  const rewrite::Split split = rewrite::split_frozen(optimize(graph, target));
  stopwatch.lap("rewrite");

  const loop::Program main = lower_and_log(split.main);
  const loop::Program prepare =
      split.sources.empty() ? loop::Program{} : lower_and_log(split.prepare);
  stopwatch.lap("lower");

  GeneratedProgram main_code = generate_program(main, target);
  GeneratedProgram prepare_code = generate_program(prepare, target, "prepare_", true);
  stopwatch.lap("generate");

  std::vector<code::Function> functions = std::move(main_code.functions);
  const std::size_t main_count = functions.size();
  std::ranges::move(prepare_code.functions, std::back_inserter(functions));
  const MachineCode machine =
      machine_code(functions, target, options.cache_directory, options.compile_threads);
  stopwatch.lap("machine code");

  const auto link = [&](const Graph& part, const loop::Program& program,
                        const GeneratedProgram& code, std::size_t first) {
    runtime::Plan plan =
        make_plan(part, program, code, std::span(machine.functions).subspan(first));
    plan.code = machine.keep_loaded;
    return runtime::Program(std::move(plan));
  };
  CompiledGraph compiled{.main = link(split.main, main, main_code, 0),
                         .prepared = describe_prepared(split),
                         .from_cache = machine.from_cache};
  if (!compiled.prepared.empty())
    compiled.prepare = link(split.prepare, prepare, prepare_code, main_count);
  stopwatch.lap("plan");
  compiled.times = std::move(stopwatch).finish();
  return compiled;
}

}  // namespace firesteel
