#include "backends/cpu/attention/hidden_keys.h"

namespace firesteel::cpu {

using vector_ir::Register;

FiniteTest::FiniteTest(Emitter& emitter, DType dtype)
    : emitter_(emitter),
      lanes_(emitter.target().lanes(dtype)),
      failed_(emitter.builder().constant(
          {dtype == DType::Float64 ? DType::Int64 : DType::Int32, lanes_}, std::int64_t{0})) {}

void FiniteTest::add_row(const loop::TermRef& term, const loop::Loop& column) const {
  for_each_strip(emitter_, whole(emitter_, column), {lanes_, lanes_}, [&] {
    const Register x = splat(emitter_.value(term), lanes_);
    // NOLINTNEXTLINE(misc-redundant-expression): no bit is set in this unless it is NaN.
    failed_.set(failed_.get() | bitcast(x - x, failed_.get().dtype()));
  });
}

void FiniteTest::add_matrix(const loop::TermRef& term, const loop::Loop& row,
                            const loop::Loop& column) const {
  for_each(emitter_, {&row, 1}, [&] { add_row(term, column); });
}

Register FiniteTest::holds() const { return ~any(not_equal(failed_.get(), 0)); }

Register keys_in_reach(Emitter& emitter, const loop::Attention& form, Register query) {
  const Register all = emitter.index(form.key.extent);
  if (form.attributes.causality != Causality::InBlocks) return all;
  return min(all, (query & -kCausalBlock) + kCausalBlock);
}

vector_ir::Operand hidden_score(const loop::Attention& form, Register score) {
  if (form.attributes.causality == Causality::AsBias) return score + kHiddenScore;
  return kHiddenScore;
}

Register reciprocal_of_total(const loop::Attention& form, Register total) {
  return form.attributes.is_safe ? select(equal(total, 0), 0, 1 / total) : 1 / total;
}

}  // namespace firesteel::cpu
