// How a product is cut up. The result is covered by register tiles: tiles of rows, by panels of
// columns. A task is a block of each.
//
// A right operand that fits the second-level cache is swept whole for each tile of rows. A larger
// one is taken a few panels at a time, which stay cached while many rows pass, and while the next
// ones are prefetched.
#pragma once

#include <optional>

#include "backends/cpu/emit/emitter.h"
#include "backends/cpu/product/register_tile.h"

namespace firesteel::cpu {

// How the panels of the next task lie in memory.
enum class Prefetch : std::uint8_t {
  None,
  Stream,  // In one piece.
  Rows,    // In a piece for each step of the one depth loop.
};

struct ProductPlan {
  loop::Loops batch;  // The loops on which the right operand depends, but for the column.
  loop::Loop row;     // All the others as one.
  loop::Loop column;
  loop::Loops depth;  // The left operand's guard does not depend on the last.
  loop::TermRef left;
  loop::TermRef right;
  Packing packing = Packing::None;
  loop::Pass epilogue;

  TileShape shape;
  // Rows are shared evenly: tiles have `shape.rows` at most, and differ by one at most.
  loop::Loop tile;
  loop::Loop panel;
  loop::Loop lane;  // The column within a panel.
  Size tiles_in_task;
  Size panels_in_task;
  // If a task sweeps the whole batch too, as over the groups of a convolution: the part of the left
  // operand's offset that the batch decides.
  std::optional<Size> batch_shift;
  Size depth_block;  // Of the first depth loop.

  // `right` in terms of panel and lane, if it is read where it lies. Else it is packed first.
  loop::TermRef right_in_place;
  Prefetch prefetch = Prefetch::None;
  Size prefetch_distance;  // How many elements past a panel's first it starts.

  Size panel_elements() const { return depth_block * inner_depth() * shape.width(); }
  std::int64_t panel_row_bytes() const;
  bool is_padded() const { return left->kind != loop::Term::Kind::Load; }
  Size left_stride() const;  // Along the last depth loop.
  // Whether a run that starts at `shift` stays within the builder's zeros.
  bool fits_shared_zeros(const Size& shift) const;
  Size at_depth_zero(const Size& offset) const;
  // All depth loops but the last, and the position of their counters among their iterations.
  loop::Loops run_loops() const { return {depth.begin(), depth.end() - 1}; }
  Size current_run() const;
  // How many runs one iteration of the first of those has.
  Size inner_runs() const { return loop::iterations({depth.begin() + 1, depth.end() - 1}); }
  bool splits_depth() const { return depth_block != depth[0].extent; }
  // How many elements of a column one iteration of the first depth loop covers.
  Size inner_depth() const { return loop::iterations({depth.begin() + 1, depth.end()}); }
};

ProductPlan plan_product(Emitter& emitter, const loop::Kernel& kernel,
                         const loop::Product& product);

// The load itself, without a guard or a widening cast.
const loop::Term& stored(const loop::TermRef& operand);

}  // namespace firesteel::cpu
