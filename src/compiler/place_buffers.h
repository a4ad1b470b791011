// Where each buffer of a program lies. Temporaries whose sizes the caller gives share the arena.
// Those with found sizes go in blocks: one for those that live between the same two control steps,
// and one each for the others, and for such outputs.
#pragma once

#include <span>
#include <vector>

#include "compiler/formula_writer.h"
#include "ir/loop/kernel.h"
#include "passes/memory/arena.h"
#include "runtime/plan/plan.h"

namespace firesteel {

class BufferPlaces {
 public:
  // Fills in the plan's arena, blocks and literals. `signatures` are those of the kernels.
  BufferPlaces(const Graph& graph, const loop::Program& program,
               std::span<const loop::Signature> signatures, FormulaWriter& formulas,
               runtime::Plan& plan);

  // Of an element of a buffer that is no row.
  runtime::Place at(int buffer, const Size& element);

 private:
  struct Start {
    runtime::Place place;
    Size shift;  // In bytes.
  };

  std::vector<Start> place_temporaries(std::span<const loop::Lifetime> lifetimes, int first_found,
                                       runtime::Plan& plan);

  const loop::Program& program_;
  FormulaWriter& formulas_;
  std::vector<Start> starts_;
};

}  // namespace firesteel
