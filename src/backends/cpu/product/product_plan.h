// A product in the terms of its generator, in three steps: as rows, columns and depth; covered by
// register tiles; and with all that follows from a schedule. None of them chooses anything.
#pragma once

#include <optional>

#include "backends/cpu/product/product_schedule.h"
#include "backends/cpu/product/register_tile.h"

namespace firesteel::cpu {

struct ProductLoops {
  loop::Loops batch;  // The loops on which the right operand depends, but for the column.
  loop::Loop row;     // All the others as one.
  loop::Loop column;
  loop::Loops depth;  // The left operand's guard does not depend on the last.
  const DotInstruction* dot = nullptr;
  loop::TermRef left;   // The first of the neighbours that a step takes.
  loop::TermRef right;  // All of them, as one word.
  ProductFormat format;
  loop::TermRef left_scale;
  loop::TermRef left_sum;
  loop::TermRef right_scale;
  loop::TermRef right_sum;
  std::optional<loop::Product::Pairing> pairing;
  Replacement from_row;  // Gives the counters that `row` stands for.
  int counter_count = 0;

  loop::Loop new_loop(const Size& extent) {
    return {Size::counter(counter_count++, extent), extent};
  }
  // The tallest tile of a width that suits so many columns.
  TileShape tile_for(const Size& columns, const Target& target) const;
  TileShape tile_of(const ProductSchedule& schedule, const Target& target) const;
  // False for weights that already lie in panels, which fix the width of a tile.
  bool can_be_repacked() const;

  bool has_groups() const { return format.group > 0; }
  bool is_on_matrix_unit() const { return dot->form == DotInstruction::Form::MatrixUnit; }
  // In words, if the matrix unit can read the left rows where they lie, and is quick at it.
  std::optional<std::int64_t> left_pitch_in_place() const;
  bool copies_left() const { return is_on_matrix_unit() && !left_pitch_in_place(); }
  // Whether each right word is put together from numbers that lie apart.
  bool interleaves() const { return format.is_narrow() && !right->is_direct_load(); }
  // Whether the right operand takes more than a cast, which is all that a tile does itself.
  bool computes_right() const;
  bool is_padded() const { return left->kind != loop::Term::Kind::Load; }
  Size left_stride() const;  // Along the last depth loop.
  // The part of the left operand's offset that the batch decides, if the rows' addresses can be
  // listed without it.
  std::optional<Size> find_batch_shift() const;
  // Whether a run that starts at `shift` stays within the builder's zeros.
  bool fits_shared_zeros(const Size& shift) const;
  Size at_depth_zero(const Size& offset) const;
  Size total_depth() const { return loop::iterations(depth); }
  // How many elements of a column one iteration of the first depth loop covers.
  Size inner_depth() const { return loop::iterations({depth.begin() + 1, depth.end()}); }
  // All depth loops but the last, and the position of their counters among their iterations.
  loop::Loops run_loops() const { return {depth.begin(), depth.end() - 1}; }
  Size current_run() const;
  // How many runs one iteration of the first of those has.
  Size inner_runs() const { return loop::iterations({depth.begin() + 1, depth.end() - 1}); }
};

ProductLoops flatten_product(const Problem& problem);

// How the panels of the next task lie in memory.
enum class Prefetch : std::uint8_t {
  None,
  Stream,  // In one piece.
  Rows,    // In a piece for each step of the one depth loop.
};

struct TiledProduct : ProductLoops {
  TileShape shape;
  // Rows are shared evenly: tiles have `shape.rows` at most, and differ by one at most.
  loop::Loop tile;
  loop::Loop panel;
  loop::Loop lane;  // The column within a panel.
  // `right` in terms of panel and lane, if a tile can read it where it lies.
  loop::TermRef right_in_panels;

  std::int64_t panel_row_bytes() const;
  bool has_dense_panels() const;  // Each of `right_in_panels` is one piece of memory.
  Prefetch possible_prefetch(bool packs_right) const;
  Size row_blocks(const ProductSchedule& schedule) const;
  Size tiles_in_block(const ProductSchedule& schedule) const;
};

TiledProduct tile_product(ProductLoops loops, TileShape shape, const loop::Program& program);

struct ProductPlan : TiledProduct {
  ProductSchedule schedule;
  loop::Pass epilogue;
  Size tiles_in_task;
  Size panels_in_task;
  std::optional<Size> batch_shift;  // If a task sweeps the batch.
  Size depth_block;
  loop::TermRef right_in_place;  // `right_in_panels`, unless they are packed first.
  Prefetch prefetch = Prefetch::None;
  Size prefetch_distance;  // How many elements past a panel's first it starts.

  Size panel_elements() const { return depth_block * inner_depth() * shape.width(); }
  bool splits_depth() const { return schedule.depth_block.has_value(); }
};

ProductPlan plan_product(const Problem& problem, const ProductSchedule& schedule);

// The first load, without a guard, a widening cast or what joins it to others.
const loop::Term& stored(const loop::TermRef& operand);

}  // namespace firesteel::cpu
