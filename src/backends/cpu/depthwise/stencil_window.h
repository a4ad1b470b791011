// The subroutine at the heart of a depthwise convolution: the sums of a few neighbouring pixels,
// which share their loads.
#pragma once

#include <cstdint>
#include <optional>

#include "backends/vector_ir/function.h"

namespace firesteel::cpu {

// The weights and the sums of this many channels stay in the first-level cache.
inline constexpr int kWindowChannels = 80;

// What is known of a window when the image's sizes are constants.
struct FixedWindow {
  std::int64_t input_stride;
  std::int64_t weight_stride;
  // The other inputs are padding.
  int first_input;
  int input_limit;

  bool operator==(const FixedWindow&) const = default;
};

// Pixel j takes, for tap k, the input j * pixel_step + k * tap_step of a row. One step is 1.
struct Window {
  DType dtype;
  int lanes;
  int pixels;
  int taps;
  int pixel_step;
  int tap_step;
  bool masks_channels;
  std::optional<FixedWindow> fixed;
  // As in grouped.h.
  int group = 1;
  std::int64_t stride_in_group = 0;

  bool operator==(const Window&) const = default;
  int inputs() const { return ((pixels - 1) * pixel_step) + ((taps - 1) * tap_step) + 1; }
  // A row's entry in the table: the address of each tap's weights, then of each input. If the
  // window is fixed, only those of the first tap and the first input.
  int entries() const { return fixed ? 2 : taps + inputs(); }
};

// It takes the table, the sums, and the numbers of rows and of channels.
vector_ir::Function write_subroutine(const Window& window);

}  // namespace firesteel::cpu
