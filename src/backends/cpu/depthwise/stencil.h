// Depthwise convolutions. With channels in the lanes, a plain reduction loads two vectors for each
// product. Here several neighbouring pixels are summed at once, and share their loads.
#pragma once

#include <optional>

#include "backends/cpu/nest/nest.h"

namespace firesteel::cpu {

struct DepthwiseSchedule {
  static constexpr std::string_view kStrategy = "depthwise";

  int pixels = 0;                    // That are summed at once, in a window.
  std::int64_t windows_in_task = 0;  // Along a row.
  Block channel_block;
  bool divides_channels = false;  // Among the threads, rather than the image's rows.
  bool fixes_windows = false;     // Those at the edges have code of their own, for their padding.

  void for_each_setting(const auto& visit) {
    visit("pixels", pixels);
    visit("windows_in_task", windows_in_task);
    visit("channel_block", channel_block);
    visit("divides_channels", divides_channels);
    visit("fixes_windows", fixes_windows);
  }
};

// Nothing unless the kernel is a depthwise nest or a product in narrow groups, and its strides and
// taps suit the windows.
std::optional<DepthwiseSchedule> choose_depthwise(const Problem& problem);
std::vector<DepthwiseSchedule> neighbours(const Problem& problem,
                                          const DepthwiseSchedule& schedule);
Workload emit(Emitter& emitter, const Problem& problem, const DepthwiseSchedule& schedule);

}  // namespace firesteel::cpu
