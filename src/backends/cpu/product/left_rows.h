// Tells register tiles where a product's left operand is: the address of each row of a task, and
// the start of each run. A run is one pass through the last depth loop, such as one tap of a
// convolution. With padding, each run has its own addresses, and those in the padding lead to
// zeros. The left scales and sums of a product in groups are listed in the same way.
#pragma once

#include <vector>

#include "backends/cpu/emit/loops.h"
#include "backends/cpu/product/product_plan.h"

namespace firesteel::cpu {

class LeftRows {
 public:
  // It must be made outside every loop.
  LeftRows(Emitter& emitter, const ProductPlan& plan, const Size& most_rows);

  // Lists `count` rows, from `first` on.
  void list(vector_ir::Register first, vector_ir::Register count) const;
  // Gives the tile the runs of this block of the first depth loop.
  void set_runs(const TileCaller& tile, const Span& depth) const;
  // The table for a tile whose first row is this far into the list.
  vector_ir::Register table(vector_ir::Register position, const Span& depth) const;

 private:
  // The numbers, their scales or their sums.
  struct Part {
    loop::TermRef term;
    vector_ir::Register rows;
    vector_ir::Register starts;
    vector_ir::Register zeros;
  };

  vector_ir::Register make_zeros() const;
  vector_ir::Register address_in_run(const Part& part) const;
  vector_ir::Register address_of(const Part& part, const Size& position) const;

  Emitter& emitter_;
  const ProductPlan& plan_;
  Size room_;  // For the rows of one run.
  Size runs_;
  Size entries_;  // Of one part's table.
  std::vector<Part> parts_;
};

}  // namespace firesteel::cpu
