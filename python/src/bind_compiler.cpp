#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "compiler/compile.h"
#include "passes/rewrite/quantize.h"
#include "runtime/plan/allocation.h"
#include "tensor_view.h"

namespace firesteel::python {
namespace {

CompiledGraph compile_for(const Graph& graph, Options options, int threads, bool keep_details) {
  options.compile_threads = threads;
  options.keep_details = keep_details;
  const nb::gil_scoped_release unlocked;
  return compile(graph, options);
}

void prepare(const CompiledGraph& compiled, const nb::tuple& inputs,
             const std::vector<runtime::Allocation*>& values, int threads) {
  if (!compiled.prepare) return;
  std::vector<void*> arguments;
  for (const nb::handle input : inputs) arguments.push_back(view_of(input).data);
  for (const runtime::Allocation* value : values) arguments.push_back(value->data());
  const nb::gil_scoped_release unlocked;
  compiled.prepare->run(arguments, {}, threads);
}

}  // namespace

void bind_compiler(nb::module_& module) {
  nb::class_<runtime::Allocation>(module, "Allocation", nb::is_weak_referenceable())
      .def(nb::init<std::int64_t>());

  nb::class_<PreparedValue>(module, "PreparedValue")
      .def_ro("bytes", &PreparedValue::bytes)
      .def_ro("sources", &PreparedValue::sources)
      .def_prop_ro("recipe", [](const PreparedValue& value) {
        return nb::bytes(value.recipe.data(), value.recipe.size());
      });

  nb::class_<CompiledGraph>(module, "CompiledGraph", nb::is_weak_referenceable())
      .def_ro("quantized_products", &CompiledGraph::quantized_products)
      .def_ro("from_cache", &CompiledGraph::from_cache)
      .def_prop_ro(
          "prepared", [](const CompiledGraph& compiled) { return compiled.prepared; },
          nb::rv_policy::move)
      .def_prop_ro("times",
                   [](const CompiledGraph& compiled) {
                     nb::list times;
                     for (const auto& [stage, seconds] : compiled.times) {
                       times.append(nb::make_tuple(stage, seconds));
                     }
                     return times;
                   })
      .def_prop_ro("step_names",
                   [](const CompiledGraph& compiled) {
                     nb::list names;
                     for (const auto& step : compiled.main.plan().steps) names.append(step.name);
                     return names;
                   })
      .def("prepare", prepare);

  nb::class_<Target>(module, "Target")
      .def_ro("triple", &Target::triple)
      .def_ro("features", &Target::features)
      .def_ro("vector_bytes", &Target::vector_bytes);
  module.def("nothing_to_quantize", [] { return std::string(rewrite::nothing_to_quantize()); });
  module.def("host_target", host_target);
  module.def("compile", compile_for);
}

}  // namespace firesteel::python
