// Winograd's inner product, for machines that can add while they multiply:
//
//   x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1
//
// The last two terms add up to a "pair sum" of each row and of each column, found once. So two
// terms take one multiply-add and two additions, and with a third term taken plainly, every unit is
// busy.
//
// The rounding is then relative to |x|^2 + |w|^2. So each row is scaled by a power of two to the
// size of the weights, and a tile is paired only where that is provably near the sum of |x w|. With
// caps a and b, (a - min(|x|, a)) (b - min(|w|, b)) >= 0 gives
//
//   sum |x w| >= a b (sum min(|x| / a, 1) - sum (1 - min(|w| / b, 1)))
//
// The first sum is the row's "spread". A column needs one that exceeds the second by enough.
#pragma once

#include <string_view>

#include "ir/graph/ops.h"

namespace firesteel {

// The routine that measures and scales the left rows. Each is a task, and its first argument is
// their length. With one matrix of weights, its third argument is 1, and it may be given any run of
// rows.
constexpr std::string_view kScaleRows = "scale_rows";

// left x right in float32. `panels` is `right` as [matrices, panels, depth, width], with zeros
// after its last column, and the width is a multiple of 16. The matrices of `right` lie along the
// last of the leading axes of `left`.
Value paired_matmul(Value left, Value right, Value panels);

}  // namespace firesteel
