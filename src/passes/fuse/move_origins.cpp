#include "passes/fuse/move_origins.h"

#include <algorithm>

namespace firesteel::loop {
namespace {

Size part_without_counters(const Size& size) {
  std::vector<Monomial> fixed;
  for (const Monomial& monomial : size.monomials()) {
    const auto counts = [](const AtomRef& factor) { return factor->counters != 0; };
    if (std::ranges::none_of(monomial.factors, counts)) fixed.push_back(monomial);
  }
  return {size.constant(), std::move(fixed)};
}

void move_origins_of(Kernel& kernel, const Program& program, int alignment) {
  if (std::holds_alternative<Control>(kernel.form)) return;
  std::map<int, Size> origins;
  // A product may read its right operand up to the buffer's end, so it must know where that is.
  if (const auto* product = std::get_if<Product>(&kernel.form)) {
    for (const TermRef& load : loads_in(product->right)) origins[load->id] = 0;
  }
  TermWalk walk([&](const TermRef& term) {
    if (term->kind != Term::Kind::Load || origins.contains(term->id)) return;
    const Size start = part_without_counters(term->offset());
    const bool is_row = program.buffers[term->id].kind == Buffer::Kind::Row;
    const bool is_aligned = (start * byte_size(term->dtype)).known_divisor() % alignment == 0;
    origins[term->id] = !is_row && is_aligned && provably_nonnegative(start) ? start : 0;
  });
  for_each_root(kernel, [&](const TermRef& root, bool) { walk(root); });
  std::erase_if(origins, [](const auto& entry) { return entry.second == 0; });
  if (origins.empty()) return;
  rewrite_terms(kernel, TermRewrite(nullptr, [&](const TermRef& term) {
                  if (term->kind != Term::Kind::Load || !origins.contains(term->id)) return term;
                  return load_term(term->dtype, term->id, term->offset() - origins[term->id],
                                   term->operands);
                }));
  kernel.origins = std::move(origins);
}

}  // namespace

Program move_origins(Program program, int alignment) {
  for (Kernel& kernel : program.kernels) move_origins_of(kernel, program, alignment);
  return program;
}

}  // namespace firesteel::loop
