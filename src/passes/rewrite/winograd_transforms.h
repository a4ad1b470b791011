// Winograd's F(n x n, 3 x 3) gives a block of n x n pixels from m x m products, with m = n + 2.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "ir/graph/ops.h"

namespace firesteel::rewrite {

struct WinogradTransforms {
  std::int64_t side;  // n
  // Along one axis, what each of the m weights takes from the three taps.
  std::vector<std::array<double, 3>> of_taps;
  // The padded [batch, channels, height, width] to [batch, rows of blocks, m, m, blocks in a row,
  // channels]
  Value (*of_image)(Value image, const Size& rows, const Size& columns);
  // [batch, rows of blocks, m, m, blocks in a row, filters] to [batch, height, width, filters]
  Value (*of_products)(Value products);

  // [filters, channels, 3, 3] to [m * m, channels, filters]
  Value of_weights(Value weights) const;
};

WinogradTransforms winograd_of_two();
WinogradTransforms winograd_of_four();

}  // namespace firesteel::rewrite
