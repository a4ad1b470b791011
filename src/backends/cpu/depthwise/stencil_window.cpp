#include "backends/cpu/depthwise/stencil_window.h"

#include <span>
#include <string>
#include <vector>

#include "backends/vector_ir/builder.h"
#include "support/text.h"

namespace firesteel::cpu {

using vector_ir::Register;

namespace {

// In each lane, the `member`th channel of the lane's group.
Register load_members(const Window& window, Register address, Register mask, Register member) {
  if (window.group == window.lanes) return load(offset(address, member));
  const Register all = load(address, window.lanes, mask);
  if (window.group == 1) return all;
  const auto own = static_cast<int>(as_double(member.known().value_or(0.0)));
  std::vector<int> picks(window.lanes);
  for (int lane = 0; lane < window.lanes; ++lane) picks[lane] = lane - (lane % window.group) + own;
  return all.builder->shuffle(all, all, picks);
}

void add_row(const Window& window, Register entry, Register channel, Register mask, Register member,
             std::span<const vector_ir::Variable> sums) {
  // Of element `i` of the weights or of the inputs, whose entries start at `first`.
  const auto address = [&](int first, int i, std::int64_t FixedWindow::* stride) {
    const Register start = load_address(entry, window.fixed ? first : first + i, window.dtype);
    return offset(offset(start, channel), window.fixed ? i * ((*window.fixed).*stride) : 0);
  };
  std::vector<Register> weights(window.taps);
  for (int k = 0; k < window.taps; ++k) {
    const Register first = address(0, k, &FixedWindow::weight_stride);
    weights[k] = load(offset(first, member * window.stride_in_group), window.lanes, mask);
  }
  for (int i = 0; i < window.inputs(); ++i) {
    if (window.fixed && (i < window.fixed->first_input || i >= window.fixed->input_limit)) continue;
    const Register input =
        load_members(window, address(window.fixed ? 1 : window.taps, i, &FixedWindow::input_stride),
                     mask, member);
    for (int k = 0; k < window.taps; ++k) {
      const int start = i - (k * window.tap_step);
      const int j = start / window.pixel_step;
      if (start < 0 || start % window.pixel_step != 0 || j >= window.pixels) continue;
      sums[j].set(multiply_add(input, weights[k], sums[j].get()));
    }
  }
}

}  // namespace

vector_ir::Function write_subroutine(const Window& window) {
  vector_ir::Builder builder;
  const Register table = builder.argument(0, {DType::Int64, 1, true});
  const Register results = builder.argument(1, {window.dtype, 1, true});
  const Register counts = builder.argument(2, {DType::Int64, 1, true});
  const Register rows = load(counts);
  const Register channels = load(offset(counts, 1));
  builder.loop(0, channels, window.lanes, [&](Register channel) {
    Register mask;
    if (window.masks_channels) {
      mask = builder.lane_numbers({DType::Int32, window.lanes}) <
             convert(channels - channel, DType::Int32);
    }
    std::vector<vector_ir::Variable> sums;
    sums.reserve(window.pixels);
    for (int j = 0; j < window.pixels; ++j)
      sums.emplace_back(builder.constant({window.dtype, window.lanes}, 0.0));
    builder.loop(0, rows, 1, [&](Register row) {
      const Register entry = offset(table, row * window.entries());
      const auto add = [&](Register member) {
        add_row(window, entry, channel, mask, member, sums);
      };
      if (window.group == window.lanes) {
        builder.loop(0, window.group, 1, add);
      } else {
        for (int member = 0; member < window.group; ++member) add(builder.index(member));
      }
    });
    for (int j = 0; j < window.pixels; ++j)
      store(offset(offset(results, channel), j * kWindowChannels), sums[j].get());
  });
  std::string name =
      text("stencil_{}x{}_{}_{}_{}_{:d}", window.pixels, window.taps, window.pixel_step,
           window.tap_step, name_of(window.dtype), window.masks_channels);
  if (window.group > 1) name += text("_groups{}_{}", window.group, window.stride_in_group);
  if (const std::optional<FixedWindow>& fixed = window.fixed) {
    name += text("_{}_{}_{}_{}", fixed->input_stride, fixed->weight_stride, fixed->first_input,
                 fixed->input_limit);
  }
  return std::move(builder).finish(name);
}

}  // namespace firesteel::cpu
