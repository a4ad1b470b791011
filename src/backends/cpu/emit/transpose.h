// Moves blocks between layouts, through square tiles that are transposed in registers.
#pragma once

#include <functional>

#include "backends/cpu/emit/loops.h"

namespace firesteel::cpu {

// Both count from 0. `read` gives `lanes` elements of a row, from a column on; `write` takes
// elements of a column, from a row on.
struct Transposition {
  vector_ir::Register rows;
  vector_ir::Register columns;
  std::function<vector_ir::Register(vector_ir::Register row, vector_ir::Register column, int lanes)>
      read;
  std::function<void(vector_ir::Register row, vector_ir::Register column,
                     vector_ir::Register elements)>
      write;
};

// `whole_rows` and `whole_columns` promise multiples of `lanes`, which spares the code for edges.
void transpose(vector_ir::Builder& builder, const Transposition& block, int lanes, bool whole_rows,
               bool whole_columns);

// Whether the memory that `term` reads is contiguous along `counter`.
bool runs_along(const loop::TermRef& term, const Size& counter);

// Copies `width` columns of `term`, from `first_column` on, to `panel`: a row of `width` elements
// for each value of `depth`. Columns past the end get harmless values. `depth` starts at a multiple
// of the vector's lanes, and ends at one or at its loop's end.
void pack_panel(Emitter& emitter, const loop::TermRef& term, const Span& depth,
                const loop::Loop& column, vector_ir::Register first_column, int width,
                vector_ir::Register panel);

}  // namespace firesteel::cpu
