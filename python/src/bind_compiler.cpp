#include <nanobind/stl/string.h>

#include "bindings.h"
#include "compiler/compile.h"
#include "passes/rewrite/quantize.h"
#include "without_gil.h"

namespace firesteel::python {
namespace {

CompiledGraph compile_for(const Graph& graph, Options options, int threads, bool keep_details) {
  options.compile_threads = threads;
  options.keep_details = keep_details;
  const WithoutGil unlocked;
  return compile(graph, options);
}

}  // namespace

void bind_compiler(nb::module_& module) {
  nb::class_<CompiledGraph>(module, "CompiledGraph")
      .def_ro("quantized_products", &CompiledGraph::quantized_products)
      .def_ro("from_cache", &CompiledGraph::from_cache)
      .def_prop_ro("times", [](const CompiledGraph& compiled) {
        nb::list times;
        for (const auto& [stage, seconds] : compiled.times) {
          times.append(nb::make_tuple(stage, seconds));
        }
        return times;
      });

  nb::class_<Target>(module, "Target")
      .def_ro("triple", &Target::triple)
      .def_ro("features", &Target::features)
      .def_ro("vector_bytes", &Target::vector_bytes);
  module.def("nothing_to_quantize", [] { return std::string(rewrite::nothing_to_quantize()); });
  module.def("host_target", host_target);
  module.def("compile", compile_for);
}

}  // namespace firesteel::python
