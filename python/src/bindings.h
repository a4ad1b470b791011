// The parts of the module firesteel._core. Its Python signatures are in firesteel/_core.pyi.
#pragma once

#include <nanobind/nanobind.h>

namespace firesteel::python {

namespace nb = nanobind;

void bind_recorder(nb::module_& module);
void bind_autodiff(nb::module_& module);
void bind_compiler(nb::module_& module);
void bind_native_call(nb::module_& module);
void bind_program(nb::module_& module);
void bind_report(nb::module_& module);

}  // namespace firesteel::python
