// A register tile on the matrix unit: up to 32 rows of a panel, in passes that keep 2 x 2 of the
// unit's registers as sums. It reads the same right operand as a tile on vectors, and leaves the
// same sums.
//
// The unit wants the left rows evenly spaced, with all their runs end to end. Rows that do not lie
// so are copied first, which also takes care of padding and strides.
#pragma once

#include "backends/cpu/product/register_tile.h"

namespace firesteel::cpu {

class MatrixTile {
 public:
  // The unit's registers are always full, so a tile reads and writes a multiple of this many rows.
  static constexpr int kRowUnit = 16;
  static constexpr int kMostRows = 2 * kRowUnit;
  static constexpr int kStepsAtOnce = 16;

  // Rows of words, with memory for a whole unit of them.
  struct Left {
    vector_ir::Register first;
    vector_ir::Register pitch;

    Left from(vector_ir::Register row, vector_ir::Operand step = 0) const {
      return {offset(first, (row * pitch) + step), pitch};
    }
  };

  // It must be made outside every loop. `settings` gives it the runs, and all else that it has.
  MatrixTile(Emitter& emitter, TileWork work, const TileCaller& settings);

  // Scratch memory for a copy. It must be asked for outside every loop.
  Left room_for(const Size& rows, const Size& steps) const;
  // Copies the current runs of `count` rows, which are listed as for TileCaller::call.
  void copy(vector_ir::Register rows, vector_ir::Register count, const Left& room) const;

  // Only between vector_ir::configure_tiles and release_tiles. `heights` are those that `height`
  // may have, in falling order. The list `rows` serves for the scales.
  void call(std::span<const int> heights, vector_ir::Register height, const Left& left,
            vector_ir::Register rows, vector_ir::Register right, vector_ir::Register sums) const;

 private:
  void describe(vector_ir::Register rows, vector_ir::Register count, const Left& left) const;

  Emitter& emitter_;
  TileWork work_;
  vector_ir::Register header_;
};

}  // namespace firesteel::cpu
