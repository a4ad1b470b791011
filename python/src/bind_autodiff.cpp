#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <utility>
#include <vector>

#include "backends/backend.h"
#include "bindings.h"
#include "compiler/options.h"
#include "frontends/aten/tensor.h"
#include "passes/autodiff/differentiate.h"
#include "passes/autodiff/pull_back.h"

namespace firesteel::python {
namespace {

using autodiff::Gradients;
using autodiff::Passes;
using autodiff::Request;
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

// What later operators read in the place of `tensor`, and its node for Wanted::taps.
std::pair<aten::Tensor, NodeId> tap(const aten::Tensor& tensor) {
  const Value variable = autodiff::as_variable(tensor.value());
  return {aten::new_tensor(variable, aten::layout_of(tensor)), variable.id};
}

}  // namespace

void bind_autodiff(nb::module_& module) {
  nb::class_<Wanted>(module, "Wanted")
      .def(nb::init<std::vector<int>, std::vector<int>, std::vector<NodeId>,
                    std::vector<std::pair<int, int>>>())
      .def_ro("inputs", &Wanted::inputs)
      .def_ro("outputs", &Wanted::outputs)
      .def_ro("taps", &Wanted::taps)
      .def_rw("tables", &Wanted::tables);
  nb::class_<Request>(module, "Request")
      .def(nb::init<std::vector<bool>, std::vector<bool>, std::vector<int>>());
  nb::class_<Gradients>(module, "Gradients")
      .def_ro("graph", &Gradients::graph)
      .def_ro("reads", &Gradients::reads)
      .def_ro("inputs", &Gradients::inputs);
  nb::class_<Passes>(module, "Passes")
      .def_ro("forward", &Passes::forward)
      .def_ro("saved_count", &Passes::saved_count)
      .def_ro("backward", &Passes::backward)
      .def_ro("kept_outputs", &Passes::kept_outputs);

  module.def("differentiate", [](const Graph& graph, const Wanted& wanted, const Options& options) {
    return autodiff::differentiate(graph, wanted, options.backend->cost_model());
  });
  module.def("gradient_graph", autodiff::gradient_graph);
  module.def("for_request", autodiff::for_request);
  module.def("tap", tap);
  module.def("next_source",
             [](const aten::Tensor& any) { return any.value().graph->sources.size(); });
  module.def("overwritten_sources", overwritten_sources);
}

}  // namespace firesteel::python
