// A hidden key has a weight of zero, so a kernel need not compute with it. But zero times infinity
// is NaN: keys may be skipped only once they, and their values, are known to be finite.
#pragma once

#include <limits>

#include "backends/cpu/emit/loops.h"

namespace firesteel::cpu {

inline constexpr double kHiddenScore = -std::numeric_limits<double>::infinity();

// Notes whether anything that it is shown is infinite or NaN.
class FiniteTest {
 public:
  FiniteTest(Emitter& emitter, DType dtype);

  // The elements of `term` along `column`, with its other counters as they are bound.
  void add_row(const loop::TermRef& term, const loop::Loop& column) const;
  void add_matrix(const loop::TermRef& term, const loop::Loop& row, const loop::Loop& column) const;
  vector_ir::Register holds() const;

 private:
  Emitter& emitter_;
  int lanes_;
  vector_ir::Variable failed_;
};

// How many keys take part for the query of this number, if none may be skipped.
vector_ir::Register keys_in_reach(Emitter& emitter, const loop::Attention& form,
                                  vector_ir::Register query);

// The score of a key that comes after the query, in causal attention.
vector_ir::Operand hidden_score(const loop::Attention& form, vector_ir::Register score);

// What turns weights with this sum into a softmax.
vector_ir::Register reciprocal_of_total(const loop::Attention& form, vector_ir::Register total);

}  // namespace firesteel::cpu
