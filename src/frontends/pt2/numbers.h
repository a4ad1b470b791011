// Nodes that compute on Python numbers, such as _operator.mul and torch.sym_max.
#pragma once

#include <optional>
#include <string_view>

#include "frontends/aten/recorder.h"

namespace firesteel::pt2 {

bool is_number_operator(std::string_view target);

// The result as a symbolic size, if the operands are such and it can be one.
std::optional<Size> calculate_on_sizes(std::string_view target, const aten::List& operands);

// The result as a number of `dtype` that the compiled code computes.
aten::Argument calculate_when_run(aten::Recorder& recorder, std::string_view target,
                                  const aten::List& operands, DType dtype);

// A tensor without axes.
aten::Tensor number_to_tensor(aten::Recorder& recorder, const aten::Argument& number, DType dtype);

}  // namespace firesteel::pt2
