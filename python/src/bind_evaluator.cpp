// The reference evaluator on PyTorch's tensors, which tells a wrong lowering from a wrong kernel.
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "bindings.h"
#include "ir/reference/evaluate.h"
#include "tensor_view.h"

namespace firesteel::python {
namespace {

// Calls visit(in_tensor, in_array, bytes) for each element of two of the same type.
template <typename Visit>
void for_each_pair(nb::handle tensor, Array& array, Visit visit) {
  const runtime::TensorView view = view_of(tensor);
  if (view.dtype != array.dtype || !std::ranges::equal(view.shape, array.shape)) {
    throw Error(ErrorKind::Invalid, "a tensor does not have the type that the graph gives it");
  }
  const std::int64_t width = byte_size(array.dtype);
  for_each_index(array.shape, [&](const Integers& index, std::int64_t position) {
    const std::int64_t offset =
        std::inner_product(index.begin(), index.end(), view.strides.begin(), std::int64_t{0});
    visit(view.data + (offset * width), array.bytes.data() + (position * width), width);
  });
}

void store(Array& array, nb::handle tensor) {
  for_each_pair(tensor, array, [](std::byte* to, const std::byte* from, std::int64_t bytes) {
    std::copy_n(from, bytes, to);
  });
}

// For a graph without parameters. Writes the inputs that it updates, and gives its outputs.
nb::list evaluate_graph(const Graph& graph, const nb::tuple& tensors) {
  std::vector<Array> inputs;
  for (const Input& input : graph.inputs) {
    const Type& type = graph.nodes[input.node].type;
    const nb::object tensor = tensors.attr("__getitem__")(inputs.size());
    for_each_pair(tensor, inputs.emplace_back(Array::zeros(type.dtype, evaluate(type.shape, {}))),
                  [](const std::byte* from, std::byte* to, std::int64_t bytes) {
                    std::copy_n(from, bytes, to);
                  });
  }
  Evaluation results = evaluate(graph, inputs, {});
  for (std::size_t i = 0; i < graph.updates.size(); ++i) {
    store(results.updates[i], tensors[graph.updates[i].input]);
  }
  const nb::module_ torch = nb::module_::import_("torch");
  nb::list outputs;
  for (Array& array : results.outputs) {
    const nb::object dtype = torch.attr(std::string(name_of(array.dtype)).c_str());
    const nb::object output = torch.attr("empty")(array.shape, nb::arg("dtype") = dtype);
    store(array, output);
    outputs.append(output);
  }
  return outputs;
}

}  // namespace

void bind_evaluator(nb::module_& module) { module.def("evaluate", evaluate_graph); }

}  // namespace firesteel::python
