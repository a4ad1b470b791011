// A product with few rows does little but read its right operand. So that is read once, where it
// lies, in long streams that are prefetched at an even pace.
//
//   In panels           A task is one panel, and the next task's continues the stream. It is taken
//                       in turns of a few steps, each by all tiles of rows.
//   Along the depth     Dot products, untransposed, with a panel from each quarter of them.
//   Along the columns   A task is a wide strip, and each of the few steps is a stream.
//
// If the rows are symbolic, each run chooses between this and the way for many rows.
#pragma once

#include <optional>

#include "backends/cpu/emit/loops.h"
#include "backends/cpu/product/left_rows.h"
#include "backends/cpu/product/product_plan.h"

namespace firesteel::cpu {

class FewRows {
 public:
  static constexpr int kMostRows = 8;
  static constexpr int kStreams = 4;
  // So much of a panel stays in the first-level cache from one tile of rows to the next.
  static constexpr std::int64_t kBytesInATurn = 16384;

  // The one way that the operands allow, if any.
  static Streams possible_streams(const TiledProduct& product, bool packs_right);

  // It must be made outside every loop. `work` is that of the plan's own tile.
  FewRows(Emitter& emitter, const ProductPlan& plan, const LeftRows& left, TileWork work);

  // 1 if this way is taken, else 0.
  const Size& is_taken() const { return is_taken_; }
  // Of whichever way is taken.
  Size tiles_in_task() const;
  Size panels_in_task() const;

  // The panel that is taken in the place of the `number`th.
  vector_ir::Register panel_for(vector_ir::Register number) const;
  // Computes the sums of all rows for a task.
  void multiply(const Span& numbers) const;
  // Where those of a tile start for the task's `slot`th panel.
  vector_ir::Register sums(vector_ir::Register slot, const RowTiles& tiles,
                           vector_ir::Register tile) const;

 private:
  vector_ir::Register row_of_sums(vector_ir::Register slot, vector_ir::Register row) const;
  // For one of so many tiles, in a turn of this length that starts at `right`.
  void prefetch_for(vector_ir::Register tile, vector_ir::Register tiles, vector_ir::Register right,
                    vector_ir::Register length) const;
  void multiply_in_turns(const Span& numbers) const;
  void multiply_along_depth(const Span& numbers, int height) const;

  Emitter& emitter_;
  const ProductPlan& plan_;
  const LeftRows& left_;
  Streams streams_;
  TileShape shape_;
  Size is_taken_;
  std::optional<TileCaller> tile_;
  vector_ir::Register sums_;
};

}  // namespace firesteel::cpu
