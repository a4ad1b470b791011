// The parts of the module firesteel._core. Its Python signatures are in firesteel/_core/.
#pragma once

#include <nanobind/nanobind.h>

#include "support/error.h"

namespace firesteel::python {

namespace nb = nanobind;

// The module raises what eager PyTorch would. Within this, a bad value is a ValueError.
template <typename Result, typename... Arguments>
auto raising_value_error(Result (*function)(Arguments...)) {
  return [function](Arguments... arguments) {
    try {
      return function(arguments...);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::Invalid) throw nb::value_error(error.what());
      if (error.kind() != ErrorKind::OutOfMemory) throw;
      PyErr_SetString(PyExc_MemoryError, error.what());
      throw nb::python_error();
    }
  };
}

void bind_options(nb::module_& module);
void bind_sizes(nb::module_& module);
void bind_recorder(nb::module_& module);
void bind_flex_attention(nb::module_& module);
void bind_guards(nb::module_& module);
void bind_autodiff(nb::module_& module);
void bind_compiler(nb::module_& module);
void bind_evaluator(nb::module_& module);
void bind_gpu_call(nb::module_& module);
void bind_native_call(nb::module_& module);
void bind_program(nb::module_& module);
void bind_report(nb::module_& module);

// Each of these is a submodule.
void bind_bounds(nb::module_ module);
void bind_ctc(nb::module_ module);
void bind_llm(nb::module_ module);

}  // namespace firesteel::python
