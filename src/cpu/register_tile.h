// The heart of products, convolutions and attention: a block of sums that stays in registers. Each
// step loads a row of the right operand as vectors, and broadcasts one left element for each row.
//
// A tile is a subroutine. So it has the registers to itself, whatever constants the code around it
// holds, and one compiled tile serves many kernels.
#pragma once

#include <functional>
#include <vector>

#include "cpu/emitter.h"

namespace firesteel::cpu {

struct TileShape {
  int rows;
  int vectors;
  int lanes;

  int width() const { return vectors * lanes; }
};

int product_lanes(DType dtype, const Target& target);
// It does not depend on the rows, so that packed weights serve any number of them. Nor does its
// width depend on the packing.
TileShape choose_tile(const Size& columns, DType dtype, const Target& target,
                      Packing packing = Packing::None);

// Rows shared evenly among as few tiles as can hold them.
class RowTiles {
 public:
  // `rows` is the value of `count`, or any number if `count` is missing.
  RowTiles(code::Register rows, const std::optional<Size>& count, TileShape shape);

  code::Register count() const { return tiles_; }
  code::Register first_row(code::Register tile) const;
  code::Register height(code::Register tile) const;
  // The heights that get code of their own, in falling order. A tile takes the least that holds it.
  const std::vector<int>& heights() const { return heights_; }

 private:
  code::Register tiles_;
  code::Register low_height_;
  code::Register tall_tiles_;  // The first so many have one row more.
  std::vector<int> heights_;
};

// The sum goes over runs of equal length. Within a run, each left row advances by a fixed stride.
// The right operand advances by one stride throughout.
struct TileWork {
  TileShape shape;
  DType dtype;
  DType right_dtype;  // As it is stored.
  Size left_stride;
  Size right_stride;
  bool even_runs = false;     // Their length is a multiple of two.
  bool rows_change = false;   // From run to run. If not, the pitch is 0.
  bool adds = false;          // To earlier sums.
  int prefetches_a_pair = 0;  // Cache lines, for each two steps.
  Packing packing = Packing::None;

  DType sum_dtype() const;
};

class TileCaller {
 public:
  // It must be made outside every loop.
  TileCaller(Emitter& emitter, TileWork work);

  // Run j reads left row i from rows[j * pitch + i] + starts[j] on.
  void set_runs(code::Register starts, code::Register count, code::Register length,
                code::Register pitch) const;
  void set_prefetch(code::Register address, code::Register bytes_a_step) const;
  void set_earlier(code::Register sums) const;
  // `rows` is a table of addresses. It and `sums` need room for a tile of full height.
  void call(const RowTiles& tiles, code::Register tile, code::Register rows, code::Register right,
            code::Register sums) const;

 private:
  Emitter& emitter_;
  TileWork work_;
  code::Register header_;
};

}  // namespace firesteel::cpu
