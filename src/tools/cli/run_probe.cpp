#include "tools/cli/run_probe.h"

#include "passes/rewrite/rebuild.h"

namespace firesteel::cli {

report::Probe run_probe(exported::ExportedModel& exported, const CompiledGraph& compiled,
                        runtime::Context& context, const TimedCall& call,
                        std::span<const std::string> choices) {
  const std::vector<std::int64_t>& symbols = call.sizes().symbols;
  report::Probe probe =
      report::make_probe(exported.graph(), compiled, symbols, context.threads(), choices);
  report::check_choices({&probe, 1}, choices);
  const Graph& graph = probe.graph;
  const CompiledGraph code = compile(graph, with_environment({}));

  // The graph's inputs are the weights, those of the call and perhaps a seed.
  const std::vector<int> uses = rewrite::count_uses(graph);
  std::vector<Tensor> inputs;
  for (int weight = 0; weight < std::ssize(exported.description().signature.weights); ++weight) {
    inputs.push_back(uses[graph.inputs[weight].node] > 0 ? exported.read_weight(weight)
                                                         : Tensor::empty(DType::UInt8, {1}));
  }
  inputs.insert(inputs.end(), call.inputs().begin(), call.inputs().end());
  std::int64_t seed = 0;
  std::vector<void*> arguments(graph.inputs.size(), &seed);
  for (std::size_t i = 0; i < inputs.size(); ++i) arguments[i] = inputs[i].data();
  for (const Output& output : graph.outputs) {
    const Type& type = graph.nodes[output.node].type;
    probe.faces.emplace_back(product(type.shape).constant() * byte_size(type.dtype), '\0');
  }
  for (std::string& face : probe.faces) arguments.push_back(face.data());

  const runtime::Hooks& hooks = context.hooks();
  if (hooks.before_run && !code.main.plan().controls.empty()) hooks.before_run(code.main.plan());
  runtime::Exchange exchange{.poll = hooks.poll, .call_out = hooks.call_out};
  code.main.run(arguments, symbols, context.threads(), {}, &exchange);
  return probe;
}

}  // namespace firesteel::cli
