#include <nanobind/stl/vector.h>

#include <vector>

#include "backends/backend.h"
#include "bindings.h"
#include "compiler/backends.h"
#include "passes/autodiff/differentiate.h"

namespace firesteel::python {
namespace {

using autodiff::Gradients;
using autodiff::Passes;
using autodiff::Wanted;

// The inputs that the graph overwrites and that the wanted outputs are computed from.
std::vector<int> overwritten_sources(const Graph& graph, const Wanted& wanted) {
  std::vector<bool> is_source(graph.nodes.size());
  for (const int output : wanted.outputs) is_source[graph.outputs.at(output).node] = true;
  for (auto id = std::ssize(graph.nodes) - 1; id >= 0; --id) {
    if (!is_source[id]) continue;
    for (const NodeId operand : graph.nodes[id].operands) is_source[operand] = true;
  }
  std::vector<int> inputs;
  for (const Update& update : graph.updates) {
    if (is_source[graph.inputs[update.input].node]) inputs.push_back(update.input);
  }
  return inputs;
}

}  // namespace

void bind_autodiff(nb::module_& module) {
  nb::class_<Wanted>(module, "Wanted")
      .def(nb::init<std::vector<int>, std::vector<int>>())
      .def_ro("inputs", &Wanted::inputs)
      .def_ro("outputs", &Wanted::outputs);
  nb::class_<Gradients>(module, "Gradients")
      .def_ro("graph", &Gradients::graph)
      .def_ro("reads", &Gradients::reads)
      .def_ro("inputs", &Gradients::inputs);
  nb::class_<Passes>(module, "Passes")
      .def_ro("forward", &Passes::forward)
      .def_ro("backward", &Passes::backward)
      .def_ro("kept_outputs", &Passes::kept_outputs);

  module.def("differentiate", [](const Graph& graph, const Wanted& wanted) {
    return autodiff::differentiate(graph, wanted, host_backend()->cost_model());
  });
  module.def("gradient_graph", autodiff::gradient_graph);
  module.def("with_upstreams", autodiff::with_upstreams);
  module.def("overwritten_sources", overwritten_sources);
}

}  // namespace firesteel::python
