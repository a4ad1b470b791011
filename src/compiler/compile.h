// The pipeline, from a graph to programs that are ready to run.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/options.h"
#include "ir/graph/graph.h"
#include "runtime/executable/weight_store.h"
#include "runtime/plan/program.h"

namespace firesteel {

using runtime::PreparedValue;

struct StageTime {
  std::string stage;
  double seconds;
};

// Prints the times, if FIRESTEEL_LOG asks for them. `what` is such as "model.pt2".
void log_times(std::string_view what, std::span<const StageTime> times);

struct Details;
class Module;
namespace rewrite {
struct StoredWeights;
}

struct CompiledGraph {
  // Arguments: the graph's inputs, the prepared values, the graph's outputs.
  runtime::Program main;
  // Arguments: the graph's inputs (only frozen ones are read), the prepared values (written; best
  // taken from runtime::Allocation). It takes no parameters, and is there if any value is prepared.
  std::optional<runtime::Program> prepare;
  std::vector<PreparedValue> prepared;

  std::vector<StageTime> times;
  int quantized_products = 0;
  bool from_cache = false;
  std::shared_ptr<const Details> details;  // If the options ask for them.
};

// A plan whose steps have no machine code yet.
struct UnlinkedPlan {
  runtime::Plan plan;
  std::vector<std::string> symbols;  // Of the function for each step.
};

// A CompiledGraph before machine code, also for another machine.
struct GeneratedGraph {
  std::shared_ptr<const Module> code;
  UnlinkedPlan main;
  UnlinkedPlan prepare;
  std::vector<PreparedValue> prepared;
  std::vector<StageTime> times;
  int quantized_products = 0;
};

// The symbols start with `prefix`. `details` and `stored`, if given, are filled in. The
// plans then take the stored parts before the graph's inputs.
GeneratedGraph generate_graph(const Graph& graph, const Options& options,
                              const std::string& prefix = "", Details* details = nullptr,
                              rewrite::StoredWeights* stored = nullptr);

// May be called from several threads at once.
CompiledGraph compile(const Graph& graph, const Options& options = {});

}  // namespace firesteel
