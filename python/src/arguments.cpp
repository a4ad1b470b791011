#include "arguments.h"

#include <nanobind/stl/string.h>

#include "support/text.h"

namespace firesteel::python {

using aten::Argument;
using aten::List;
using aten::RunTimeNumber;
using aten::Tensor;

Size to_size(nb::handle value) {
  if (!nb::isinstance<nb::int_>(value)) return nb::cast<Size>(value);
  std::int64_t constant = 0;
  if (!nb::try_cast(value, constant)) fail(ErrorKind::Unsupported, "an integer exceeds 64 bits");
  return constant;
}

Shape to_shape(nb::handle values) {
  Shape shape;
  for (const nb::handle value : values) shape.push_back(to_size(value));
  return shape;
}

List to_list(nb::handle values) {
  List list;
  for (const nb::handle value : values) list.push_back(to_argument(value));
  return list;
}

Argument to_argument(nb::handle value) {
  if (value.is_none()) return {};
  if (nb::isinstance<Tensor>(value)) return nb::cast<Tensor>(value);
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (nb::isinstance<nb::int_>(value) || nb::isinstance<Size>(value)) return to_size(value);
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (PyComplex_Check(value.ptr()) != 0) {
    return aten::ComplexNumber{PyComplex_RealAsDouble(value.ptr()),
                               PyComplex_ImagAsDouble(value.ptr())};
  }
  if (nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value)) return to_list(value);
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  if (nb::isinstance<RunTimeNumber>(value)) return nb::cast<RunTimeNumber>(value);
  if (DType dtype{}; nb::try_cast(value, dtype, false)) return dtype;
  fail(ErrorKind::Unsupported, "an argument is a {}", nb::inst_name(value).c_str());
}

nb::object to_python(const Argument& argument) {
  if (const auto* tensor = std::get_if<Tensor>(&argument)) return nb::cast(*tensor);
  if (const auto* number = std::get_if<RunTimeNumber>(&argument)) return nb::cast(*number);
  if (const auto* size = std::get_if<Size>(&argument)) return nb::cast(*size);
  if (const auto* real = std::get_if<double>(&argument)) return nb::cast(*real);
  if (const auto* truth = std::get_if<bool>(&argument)) return nb::cast(*truth);
  return nb::none();
}

nb::list to_python_list(const List& arguments) {
  nb::list values;
  for (const Argument& argument : arguments) values.append(to_python(argument));
  return values;
}

}  // namespace firesteel::python
