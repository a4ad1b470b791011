// The formula of the scores, over a panel of queries. What it reads along the keys of each query,
// such as a dense bias, would take a gather for each vector, and is transposed in blocks instead.
#pragma once

#include <vector>

#include "backends/cpu/emit/loops.h"

namespace firesteel::cpu {

class ScoreFormula {
 public:
  // It must be made outside every loop. `formula` is null for one that changes nothing.
  ScoreFormula(Emitter& emitter, const loop::TermRef& formula, DType dtype, loop::Loop query,
               const loop::Loop& key, const Size& most_keys, int width);

  void prepare(const Span& queries, const Span& keys) const;
  // For the bound key and queries, whose scores lie at this `position` of the block's matrix.
  vector_ir::Register apply(vector_ir::Register scores, vector_ir::Register position) const;

 private:
  struct Transposed {
    loop::TermRef term;
    vector_ir::Register matrix;
  };

  Emitter& emitter_;
  loop::Loop query_;
  int width_;
  std::vector<Transposed> transposed_;  // The formula has them as its results after the score.
  loop::TermRef formula_;
};

}  // namespace firesteel::cpu
