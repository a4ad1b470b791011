// A transform mixes all the pixels of a block. One that is infinite, NaN or far larger than the
// rest therefore spoils results whose own windows do not hold it. Those are summed directly
// instead.
#pragma once

#include "ir/graph/ops.h"

namespace firesteel::rewrite {

// A convolution that was computed in blocks of `side` results along each axis.
struct BlockedConvolution {
  Value image;  // [batch, channels, spatial...]
  // The zeros around it, up to the end of the last block.
  Shape before;
  Shape after;
  Value weights;  // [filters, channels, taps...]
  Shape strides;
  std::int64_t side;
};

// The convolution's result, given the one from the blocks as [batch, spatial..., filters].
Value guard_blocks(const BlockedConvolution& convolution, Value estimate);

}  // namespace firesteel::rewrite
