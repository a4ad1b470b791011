// What a run with control steps needs of Python: Ctrl-C, and the operators that it calls out to.
#pragma once

#include "bindings.h"
#include "runtime/plan/program.h"

namespace firesteel::python {

// The run must not hold the GIL, and the two objects must outlive it. A callee is given `inputs`,
// copies of its operands and the shapes of its results, and returns those, contiguous.
runtime::Exchange make_exchange(nb::handle callees, nb::handle inputs);

}  // namespace firesteel::python
