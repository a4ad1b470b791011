#pragma once

#include "frontends/aten/table.h"

namespace firesteel::aten {

// A part of the family of torchvision's operators.
void add_deformable_convolution(Table& table);

}  // namespace firesteel::aten
