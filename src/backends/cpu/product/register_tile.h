// The heart of products, convolutions and attention: a block of sums that stays in registers. Each
// step loads a row of the right operand as vectors, and broadcasts one left word for each row.
//
// A tile is a subroutine. So it has the registers to itself, whatever constants the code around it
// holds, and one compiled tile serves many kernels.
#pragma once

#include <functional>
#include <vector>

#include "backends/cpu/emit/emitter.h"
#include "backends/cpu/product/dot_instructions.h"

namespace firesteel::cpu {

struct TileShape {
  int rows;
  int vectors;
  int lanes;

  int width() const { return vectors * lanes; }
};

int product_lanes(DType dtype, const Target& target);
// It does not depend on the rows, so that packed weights serve any number of them. Nor does its
// width depend on the instruction.
TileShape choose_tile(const Size& columns, DType dtype, const Target& target,
                      const DotInstruction& dot = multiply_add_instruction(),
                      bool has_nibbles = false);
TileShape tile_for_pairs(const Target& target);

// Rows shared evenly among as few tiles as can hold them.
class RowTiles {
 public:
  // `rows` is the value of `count`, or any number if `count` is missing.
  RowTiles(vector_ir::Register rows, const std::optional<Size>& count, TileShape shape);

  vector_ir::Register count() const { return tiles_; }
  vector_ir::Register first_row(vector_ir::Register tile) const;
  vector_ir::Register height(vector_ir::Register tile) const;
  // The heights that get code of their own, in falling order. A tile takes the least that holds it.
  const std::vector<int>& heights() const { return heights_; }

 private:
  vector_ir::Register tiles_;
  vector_ir::Register low_height_;
  vector_ir::Register tall_tiles_;  // The first so many have one row more.
  std::vector<int> heights_;
};

// The sum goes over runs of equal length, counted in steps. Within a run, each left row advances by
// a fixed stride. The right operand advances by one stride throughout.
struct TileWork {
  TileShape shape;
  DType dtype;        // Of the left operand.
  DType right_dtype;  // As it is stored. Narrow numbers come as words.
  Size left_stride;   // Both in elements, for a step.
  Size right_stride;
  bool even_runs = false;     // Their length is a multiple of two.
  bool rows_change = false;   // From run to run. If not, the pitch is 0.
  bool adds = false;          // To earlier sums.
  int prefetches_a_pair = 0;  // Cache lines, for each two steps.
  const DotInstruction* dot = &multiply_add_instruction();
  ProductFormat format;  // If it has groups, each run is one.
  DType right_scale_dtype = kDtypeOfRightScales;

  // Of what one lane takes from each operand in a step.
  DType word_dtype() const;
  DType sum_dtype() const;
  bool is_on_matrix_unit() const { return dot->form == DotInstruction::Form::MatrixUnit; }
};

// What one call does of a panel.
struct PanelPart {
  int vectors = 0;  // The first so many, where the rest are padding. 0 for all.
  // Of a paired format. The sums then include the pair sums of their row and column.
  bool takes_pairs = false;
};

class TileCaller {
 public:
  // It must be made outside every loop.
  TileCaller(Emitter& emitter, TileWork work);

  // Run j reads left row i from rows[j * pitch + i] + starts[j] on.
  void set_runs(vector_ir::Register starts, vector_ir::Register count, vector_ir::Register length,
                vector_ir::Register pitch) const;
  void set_prefetch(vector_ir::Register address, vector_ir::Register bytes_a_step) const;
  void set_earlier(vector_ir::Register sums) const;
  // With groups. The left scales have their own rows and starts, so many entries after the others,
  // and the left sums as many again.
  void set_left_scales(vector_ir::Register to_rows, vector_ir::Register to_starts) const;
  // The right scales and sums have a row of the tile's width for each run.
  void set_right_scales(vector_ir::Register scales, vector_ir::Register sums) const;
  // `rows` is a table of addresses. It and `sums` need room for a tile of full height.
  void call(const RowTiles& tiles, vector_ir::Register tile, vector_ir::Register rows,
            vector_ir::Register right, vector_ir::Register sums, PanelPart part = {}) const;
  vector_ir::Register header() const { return header_; }

 private:
  Emitter& emitter_;
  TileWork work_;
  vector_ir::Register header_;
};

}  // namespace firesteel::cpu
