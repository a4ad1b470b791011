#include "bindings.h"

namespace firesteel::python {

void bind_ctc(nb::module_ /*module*/) {}

}  // namespace firesteel::python
