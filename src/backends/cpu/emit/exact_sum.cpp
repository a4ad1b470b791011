#include "backends/cpu/emit/exact_sum.h"

#include <algorithm>
#include <limits>

#include "backends/cpu/emit/loops.h"

namespace firesteel::cpu {

using vector_ir::Register;

Register finite_or_summed(Emitter& emitter, Register estimate, const loop::Store::ExactSum& sum) {
  vector_ir::Builder& builder = emitter.builder();
  estimate = splat(estimate, emitter.strip().lanes);
  Register is_wanted = ~(abs(estimate) < std::numeric_limits<double>::infinity());
  if (const Register mask = emitter.strip().mask) is_wanted = is_wanted & mask;

  const vector_ir::Variable result(estimate);
  const auto add_term = [&] {
    const auto factor = [&](int i) { return emitter.value(sum.term->operands[i]); };
    const Register total = sum.term->is(Primitive::Multiply)
                               ? multiply_add(factor(0), factor(1), result.get())
                               : result.get() + emitter.value(sum.term);
    result.set(select(is_wanted, total, estimate));
  };
  const std::span loops(sum.loops);
  const std::size_t outer = std::min<std::size_t>(loops.size(), 1);
  builder.branch(any(is_wanted), [&] {
    result.set(select(is_wanted, 0, estimate));
    for_each(emitter, loops.first(outer), [&] {
      // A NaN stays one, so an image that is full of them takes little longer than a finite one.
      builder.branch(any(is_wanted & equal(result.get(), result.get())),
                     [&] { for_each(emitter, loops.subspan(outer), add_term); });
    });
  });
  return result.get();
}

}  // namespace firesteel::cpu
