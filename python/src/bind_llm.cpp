#include "bindings.h"

namespace firesteel::python {

void bind_llm(nb::module_ /*module*/) {}

}  // namespace firesteel::python
