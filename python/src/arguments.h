// Python's values as the Recorder's arguments, and back.
#pragma once

#include "bindings.h"
#include "frontends/aten/recorder.h"

namespace firesteel::python {

Size to_size(nb::handle value);
Shape to_shape(nb::handle values);
aten::Argument to_argument(nb::handle value);
aten::List to_list(nb::handle values);

// For tensors and numbers. Anything else is None.
nb::object to_python(const aten::Argument& argument);
nb::list to_python_list(const aten::List& arguments);

// The methods that record more than one operator of the table.
void bind_control(nb::class_<aten::Recorder>& recorder);

}  // namespace firesteel::python
