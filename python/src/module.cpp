#include <exception>
#include <string_view>

#include "bindings.h"
#include "ir/graph/linalg.h"
#include "support/error.h"

namespace firesteel::python {
namespace {

// The exception that eager PyTorch raises for the same fault.
PyObject* exception_type(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Unsupported: return PyExc_NotImplementedError;
    case ErrorKind::Index: return PyExc_IndexError;
    default: return PyExc_RuntimeError;
  }
}

// Callers catch it by name, as when they retry Cholesky with a larger diagonal. It is a
// RuntimeError, which must do where PyTorch is not loaded.
nb::object matrix_error_type() {
  const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch.linalg");
  return module.is_valid() ? nb::getattr(module, "LinAlgError", PyExc_RuntimeError)
                           : nb::borrow(PyExc_RuntimeError);
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const bool is_of_matrix = std::string_view(error.what()).starts_with(linalg::kMatrixFault);
    PyErr_SetString(is_of_matrix ? matrix_error_type().ptr() : exception_type(error.kind()),
                    error.what());
  }
}

}  // namespace
}  // namespace firesteel::python

NB_MODULE(_core, module) {
  using namespace firesteel::python;
  // Dynamo keeps compiled graphs until the interpreter ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  bind_options(module);
  bind_sizes(module);
  bind_recorder(module);
  bind_flex_attention(module);
  bind_guards(module);
  bind_autodiff(module);
  bind_compiler(module);
  bind_evaluator(module);
  bind_native_call(module);
  bind_gpu_call(module);
  bind_program(module);
  bind_report(module);
  bind_bounds(module.def_submodule("bounds"));
  bind_ctc(module.def_submodule("ctc"));
  bind_llm(module.def_submodule("llm"));
}
