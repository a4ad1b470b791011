#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "bindings.h"
#include "frontends/aten/recorder.h"
#include "frontends/aten/tensor.h"

namespace firesteel::python {
namespace {

using aten::Argument;
using aten::Expected;
using aten::Layout;
using aten::Recorder;
using aten::RunTimeNumber;
using aten::Tensor;

// Results that are no tensors are None: the tracer knows their values from PyTorch.
std::vector<std::optional<Tensor>> call(Recorder& recorder, std::string_view name,
                                        const nb::list& arguments, const nb::dict& keywords,
                                        std::vector<std::optional<Expected>> expected,
                                        std::string_view source, bool no_grad) {
  aten::Call request{name, to_list(arguments), {}, std::move(expected), source};
  request.no_grad = no_grad;
  for (const auto [key, value] : keywords) {
    request.keywords.emplace_back(nb::cast<std::string>(key), to_argument(value));
  }
  std::vector<std::optional<Tensor>> results;
  for (const Argument& result : recorder.call(request)) {
    const auto* tensor = std::get_if<Tensor>(&result);
    results.push_back(tensor != nullptr ? std::optional(*tensor) : std::nullopt);
  }
  return results;
}

Tensor literal(Recorder& recorder, const Expected& description, const nb::bytes& data) {
  const auto* first = static_cast<const std::byte*>(data.data());
  return recorder.literal(description.type, Bytes(first, first + data.size()));
}

nb::object item(Recorder& recorder, const Tensor& tensor) {
  return to_python(recorder.call("aten._local_scalar_dense.default", {tensor}).at(0));
}

// The same values in memory of their own, which is laid out as described.
Tensor stored_as(const Tensor& tensor, const Expected& description) {
  return aten::new_tensor(tensor.value(), description.layout);
}

Graph finish(Recorder& recorder, const std::vector<std::pair<Tensor, Expected>>& outputs) {
  std::vector<aten::Returned> returned;
  returned.reserve(outputs.size());
  for (const auto& [tensor, description] : outputs) {
    returned.push_back({tensor, description.layout.value_or(Layout{}).strides});
  }
  return recorder.finish(returned);
}

// The strides and then the offset, if they are known.
std::optional<std::pair<Shape, Size>> known_layout(const Tensor& tensor) {
  const std::optional<Layout> layout = layout_of(tensor);
  if (!layout) return std::nullopt;
  return std::pair(layout->strides, layout->offset);
}

std::vector<std::pair<Size, std::string>> assumptions(const Recorder& recorder) {
  std::vector<std::pair<Size, std::string>> conditions;
  for (const auto& [holds, text] : recorder.assumptions()) conditions.emplace_back(holds, text);
  return conditions;
}

}  // namespace

void bind_recorder(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  for (int code = 0; code <= static_cast<int>(DType::Complex128); ++code) {
    const auto dtype = static_cast<DType>(code);
    dtypes.value(std::string(name_of(dtype)).c_str(), dtype);
  }
  nb::class_<Tensor>(module, "Tensor")
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("shape", [](const Tensor& tensor) { return tensor.shape(); })
      .def_prop_ro("layout", known_layout)
      .def("stored_as", stored_as)
      .def("shares_memory_with", &Tensor::shares_memory_with);
  const nb::class_<RunTimeNumber> number(module, "RunTimeNumber");

  nb::class_<Expected>(module, "Description")
      .def("__init__", [](Expected* self, DType dtype, nb::handle shape, nb::handle strides,
                          nb::handle offset, bool aliases) {
        new (self)
            Expected{{dtype, to_shape(shape)}, Layout{to_shape(strides), to_size(offset)}, aliases};
      });

  nb::class_<Graph>(module, "Graph")
      .def_prop_ro("updated_inputs",
                   [](const Graph& graph) {
                     std::vector<int> inputs;
                     inputs.reserve(graph.updates.size());
                     for (const Update& update : graph.updates) inputs.push_back(update.input);
                     return inputs;
                   })
      .def_ro("parameter_count", &Graph::parameter_count)
      .def_ro("found_count", &Graph::found_count)
      .def_prop_ro("input_count", [](const Graph& graph) { return graph.inputs.size(); })
      .def_prop_ro("output_count", [](const Graph& graph) { return graph.outputs.size(); });

  nb::class_<Recorder> recorders(module, "Recorder");
  bind_control(recorders);
  recorders.def(nb::init<DType>())
      .def("parameter", [](Recorder& recorder, std::int64_t low, std::int64_t high,
                           std::int64_t hint) { return recorder.parameter({low, high}, hint); })
      .def("input",
           [](Recorder& recorder, const Expected& description, bool frozen) {
             return recorder.input(description.type, description.layout, frozen);
           })
      .def("item", item)
      .def("literal", literal)
      .def("call", call)
      .def("keep_to_kernels", &Recorder::keep_to_kernels)
      .def("finish", finish)
      .def("assumptions", assumptions)
      .def_prop_ro("has_seed", &Recorder::has_seed);

  module.def("has_operator", aten::has_operator);
  module.def("list_operators", [] {
    nb::list rows;
    for (const auto& row : aten::list_operators()) {
      rows.append(nb::make_tuple(row.name, row.parameters, row.family));
    }
    return rows;
  });
}

}  // namespace firesteel::python
