// Builds the routines of routines/vision/region_arguments.h, for operators and gradients alike.
// `arguments` has a size for each regions::Argument, and the operands must fit them.
#pragma once

#include <vector>

#include "ir/graph/ops.h"
#include "routines/vision/region_arguments.h"

namespace firesteel::autodiff {

Shape shape_of_images(const Shape& arguments);
Shape shape_of_bins(const Shape& arguments);

Value pool_regions(Value images, Value boxes, const Shape& arguments);
// The gradient of pool_regions.
Value spread_regions(Value bins, Value boxes, Shape arguments);
// It has no gradient.
std::vector<Value> find_region_maxima(Value images, Value boxes, const Shape& arguments);

}  // namespace firesteel::autodiff
