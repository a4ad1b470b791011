#include "compiler/make_executable.h"

#include <numeric>
#include <utility>

#include "support/log.h"
#include "support/text.h"

namespace firesteel {
namespace {

void log_steps(const runtime::Plan& plan, std::span<const double> seconds) {
  std::string lines = text("firesteel: {} steps took {:.3f} ms\n", seconds.size(),
                           1e3 * std::accumulate(seconds.begin(), seconds.end(), 0.0));
  for (std::size_t i = 0; i < seconds.size(); ++i) {
    const bool is_skipped = seconds[i] == 0 && !plan.controls.empty();
    lines += text("{:6} {:>13}  {}\n", i,
                  is_skipped ? "skipped" : text("{:.1f} us", 1e6 * seconds[i]), plan.steps[i].name);
  }
  write_log(lines);
}

}  // namespace

runtime::Port port_of(const Type& type, const Shape& strides, FormulaWriter& formulas) {
  runtime::Port port{.dtype = type.dtype};
  for (const Size& size : type.shape) port.shape.push_back({formulas.add(size)});
  for (const Size& stride : strides) port.strides.push_back(formulas.add(stride));
  return port;
}

runtime::Signature signature_of(const Graph& graph) {
  FormulaWriter formulas(graph.parameter_count, graph.found_count);
  runtime::Signature signature;
  for (const Input& input : graph.inputs) {
    signature.inputs.push_back(port_of(graph.nodes[input.node].type, input.strides, formulas));
  }
  for (const Update& update : graph.updates) signature.inputs[update.input].is_written = true;
  for (const Output& output : graph.outputs) {
    signature.outputs.push_back(port_of(graph.nodes[output.node].type, output.strides, formulas));
  }
  signature.formulas = std::move(formulas).finish();
  return signature;
}

runtime::Code code_of(const CompiledGraph& compiled) {
  return {compiled.main.plan(), compiled.prepare ? compiled.prepare->plan() : runtime::Plan{},
          compiled.prepared};
}

runtime::StepLog step_log() { return logging("steps") ? log_steps : nullptr; }

std::unique_ptr<const runtime::Executable> make_executable(
    const Graph& graph, const CompiledGraph& compiled,
    std::shared_ptr<runtime::WeightStore> store) {
  return std::make_unique<const runtime::Executable>(signature_of(graph), code_of(compiled),
                                                     std::move(store), step_log());
}

}  // namespace firesteel
