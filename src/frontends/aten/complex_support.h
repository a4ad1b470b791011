// Which operators take complex arguments. A formula for real numbers can be silently wrong for
// them, as where it lacks a conjugation, so all that are not known to be right are refused.
#pragma once

#include "frontends/aten/table.h"

namespace firesteel::aten {

// Whether one is or holds a complex tensor, number or dtype.
bool has_complex(const List& arguments);

// `entry` itself, or one with the same parameters in its place. Else throws Error(Unsupported).
const Entry& entry_for_complex(const Entry& entry);

}  // namespace firesteel::aten
