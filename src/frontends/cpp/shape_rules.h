// What PyTorch checks of a call's shapes before the operator table would see it, and the table
// therefore takes for granted.
#pragma once

#include <string_view>

#include "frontends/aten/argument.h"

namespace firesteel::cpp {

// Why the call is a mistake, or nothing. `name` is ATen's in full, and no size is symbolic.
std::string_view find_shape_mistake(std::string_view name, const aten::List& arguments);

// Whether it is a convolution or a pooling whose kernel fits nowhere in the input.
bool has_no_window(std::string_view name, const aten::List& results);

}  // namespace firesteel::cpp
