// A matrix in the registers of a warp, laid out as the tensor cores want their sums: of each 8 x 8
// block, thread 4 g + t holds columns 2 t and 2 t + 1 of row g. Products of halves run on the
// tensor cores, and all others as multiply-adds on the same layout.
#pragma once

#include <functional>
#include <vector>

#include "backends/cuda/tiles/shared_tile.h"

namespace firesteel::cuda {

// A warp's part of a tile, as one side of a product.
struct Factor {
  SharedTile tile;
  Size first;            // Of the result's rows or columns.
  bool sums_along_rows;  // Whether the summed axis is the tile's contiguous one.
};

class WarpTile {
 public:
  // Of zeros. Both sides are multiples of 16.
  WarpTile(Emitter& emitter, DType dtype, int rows, int columns);

  // A thread's own rows and columns, and where those are in the matrix.
  int row_count() const { return row_count_; }
  int column_count() const { return column_count_; }
  Size row(int own) const { return group_ + own * 8; }
  Size column(int own) const { return pair_ * 2 + own / 2 * 8 + own % 2; }

  Register get(int row, int column) const { return at(row, column).get(); }
  void set(int row, int column, Register value) const { at(row, column).set(value); }
  void change(const std::function<Register(Register, int row, int column)>& changed) const;

  // Combines a value with those of the other threads that hold a part of its row.
  static Register along_row(Register value,
                            const std::function<Register(Register, Register)>& combine);

  void add_product(const Factor& left, const Factor& right) const;
  // `left` is rounded to the dtype of `right`.
  void add_product(const WarpTile& left, const Factor& right) const;

 private:
  const vector_ir::Variable& at(int row, int column) const {
    return elements_[(row * column_count_) + column];
  }
  Pack load_block(const Factor& factor, const Size& outer, const Size& summed, bool is_left) const;
  void multiply_blocks(const std::vector<Pack>& left, const Factor& right,
                       const Size& summed) const;
  // For each of `count` own rows or columns, `depth` consecutive elements along the summed axis.
  std::vector<Pack> load_runs(const Factor& factor, const Size& summed, int depth,
                              bool is_left) const;
  void multiply_runs(const std::vector<Pack>& left, const std::vector<Pack>& right) const;

  Emitter& emitter_;
  int row_count_;
  int column_count_;
  Size group_;
  Size pair_;
  std::vector<vector_ir::Variable> elements_;
};

}  // namespace firesteel::cuda
