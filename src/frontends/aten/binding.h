// From the arguments of a call to those of a lowering.
#pragma once

#include "frontends/aten/table.h"

namespace firesteel::aten {

// One argument for each parameter of the entry, and then the destination of an out= form.
List bind_arguments(const Overload& overload, const Call& call);
// Converts the operands by the entry's rule, and notes their dtype in `context`.
void apply_rule(const Entry& entry, Context& context, List& arguments);
// Does that, calls the entry's function and rounds its results.
Results lower(const Entry& entry, Context& context, List arguments);

}  // namespace firesteel::aten
