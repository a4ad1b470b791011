// A convolution in narrow groups leaves most of a product's lanes idle. With the groups side by
// side in the lanes it is a sum of depthwise ones instead: in the jth, each lane takes its group's
// jth channel.
#pragma once

#include <optional>

#include "backends/cpu/problem.h"

namespace firesteel::cpu {

struct GroupedAsDepthwise {
  // The nest in which each filter takes the channel of its own number, with the first's weights.
  loop::Kernel kernel;
  int group;                   // Channels, and filters.
  std::int64_t weight_stride;  // From one channel of a group to the next.
};

// Nothing unless the kernel is such a product.
std::optional<GroupedAsDepthwise> as_depthwise(const Problem& problem);

}  // namespace firesteel::cpu
