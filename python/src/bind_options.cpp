#include <nanobind/stl/string.h>

#include "bindings.h"
#include "compiler/options.h"

namespace firesteel::python {
namespace {

OptionValue value_of(nb::handle value) {
  if (value.is_none()) return {};
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  if (PyLong_Check(value.ptr()) && (value.equal(nb::int_(0)) || value.equal(nb::int_(1)))) {
    return value.equal(nb::int_(1));
  }
  return nb::repr(value).c_str();  // No option takes it, and the message shows it.
}

Options read_python_options(const nb::dict& given) {
  NamedOptions named;
  for (const auto [name, value] : given) named[nb::str(name).c_str()] = value_of(value);
  return read_options(named);
}

}  // namespace

void bind_options(nb::module_& module) {
  nb::enum_<Rounding>(module, "Rounding")
      .value("Exact", Rounding::Exact)
      .value("MatricesInThreeTerms", Rounding::MatricesInThreeTerms)
      .value("Matrices", Rounding::Matrices)
      .value("All", Rounding::All);
  nb::class_<Options>(module, "Options")
      .def(nb::init<const Options&>())
      .def_ro("autodiff", &Options::autodiff)
      .def_ro("check", &Options::check)
      .def_ro("device", &Options::device)
      .def_ro("fallback", &Options::fallback)
      .def_ro("freeze", &Options::freeze)
      .def_rw("quantize", &Options::quantize)
      .def_rw("rounding", &Options::rounding)
      .def("with_environment", raising_value_error(with_environment));
  module.def("read_options", raising_value_error(read_python_options));
}

}  // namespace firesteel::python
