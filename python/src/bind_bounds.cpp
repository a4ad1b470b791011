#include "bindings.h"

namespace firesteel::python {

void bind_bounds(nb::module_ /*module*/) {}

}  // namespace firesteel::python
