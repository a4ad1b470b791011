// A block of a matrix in shared memory, and the pipeline that keeps such blocks coming.
#pragma once

#include <functional>

#include "backends/cuda/emit/emitter.h"

namespace firesteel::cuda {

// One side of a tile: `length` consecutive iterations of some loops.
struct Side {
  loop::Loops loops;
  Size first;
  int length;
};

struct SharedTile {
  DType dtype;
  int rows;
  int columns;  // They are contiguous.
  Size start;   // In bytes.

  // The padding puts eight consecutive rows in different banks.
  int row_bytes() const;
  int bytes() const { return rows * row_bytes(); }
  // The `stage`th of several that lie one after another.
  SharedTile at_stage(const Size& stage) const {
    return {dtype, rows, columns, start + stage * bytes()};
  }
  Size offset(const Size& row, const Size& column) const {
    return start + row * row_bytes() + column * byte_size(dtype);
  }
};

SharedTile reserve_tile(Emitter& emitter, DType dtype, int rows, int columns, int stages = 1);

// The block's threads put a term into the tile, with zeros beyond the loops' ends. What lies in
// aligned runs is copied in the background.
void fill(Emitter& emitter, const SharedTile& tile, const loop::TermRef& term,
          const Coordinates& outer, const Side& rows, const Side& columns);

// Calls `use` for each step once the tiles that `fetch` filled for it are there, while those of the
// next `stages` - 1 steps are under way. Earlier fills arrive with the first step's.
using Stage = std::function<void(const Size& step, const Size& stage)>;
void pipeline(Emitter& emitter, const Size& steps, int stages, const Stage& fetch,
              const Stage& use);

}  // namespace firesteel::cuda
