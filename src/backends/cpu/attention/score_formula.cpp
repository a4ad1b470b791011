#include "backends/cpu/attention/score_formula.h"

#include <utility>

#include "backends/cpu/emit/transpose.h"
#include "ir/loop/value_reader.h"

namespace firesteel::cpu {

using loop::TermRef;
using vector_ir::Register;

ScoreFormula::ScoreFormula(Emitter& emitter, const TermRef& formula, DType dtype, loop::Loop query,
                           const loop::Loop& key, const Size& most_keys, int width)
    : emitter_(emitter), query_(std::move(query)), width_(width) {
  formula_ = loop::TermRewrite(nullptr, [&](const TermRef& term) {
    const loop::Term& load = loop::is_widened(*term) ? *term->operands[0] : *term;
    if (term->dtype != dtype || !load.is_direct_load() || !runs_along(term, key.counter) ||
        !depends_on(load.offset(), query_.counter) || runs_along(term, query_.counter)) {
      return term;
    }
    transposed_.push_back({term, emitter.scratch(dtype, most_keys * width)});
    return loop::result_term(dtype, static_cast<int>(transposed_.size()), true);
  })(formula);
}

void ScoreFormula::prepare(const Span& queries, const Span& keys) const {
  for (const auto& [term, matrix] : transposed_)
    pack_panel(emitter_, term, keys, query_, queries.first, width_, matrix);
}

Register ScoreFormula::apply(Register scores, Register position) const {
  if (!formula_) return scores;
  int result = 0;
  emitter_.set_result(result, scores);
  for (const Transposed& own : transposed_)
    emitter_.set_result(++result, load(offset(own.matrix, position), scores.lanes()));
  return emitter_.wide_value(formula_);
}

}  // namespace firesteel::cpu
