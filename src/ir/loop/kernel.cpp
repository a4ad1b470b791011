#include "ir/loop/kernel.h"

#include <algorithm>

namespace firesteel::loop {
namespace {

// `AnyKernel` is Kernel or const Kernel.
template <typename AnyKernel, typename Visit>
void visit_roots(AnyKernel& kernel, Visit visit) {
  const auto present = [&](auto& term, bool is_place) {
    if (term) visit(term, is_place);
  };
  const auto present_all = [&](auto& form) {
    for (auto& term : form.operands) visit(term, false);
    for (auto& term : form.results) visit(term, true);
  };
  if (auto* product = std::get_if<Product>(&kernel.form)) {
    for (auto* term : {&product->left, &product->right, &product->left_scale, &product->right_scale,
                       &product->group_sum}) {
      present(*term, false);
    }
    if (auto& pairing = product->pairing) {
      for (auto* term :
           {&pairing->left_sum, &pairing->right_sum, &pairing->spread, &pairing->needed_spread}) {
        present(*term, false);
      }
    }
  } else if (auto* attention = std::get_if<Attention>(&kernel.form)) {
    for (auto* term : {&attention->queries, &attention->keys, &attention->values, &attention->bias,
                       &attention->mask}) {
      present(*term, false);
    }
    present(attention->place, true);
    if (auto& gradient = attention->gradient) {
      present(gradient->upstream, false);
      present(gradient->key_place, true);
      present(gradient->value_place, true);
    }
    if (auto& blocks = attention->blocks) {
      present(blocks->kind, false);
      present(blocks->score, false);
      present(blocks->log_total_place, true);
    }
  } else if (auto* sort = std::get_if<Sort>(&kernel.form)) {
    present(sort->keys, false);
    present(sort->place, true);
  } else if (auto* routine = std::get_if<Routine>(&kernel.form)) {
    present_all(*routine);
  } else if (auto* control = std::get_if<Control>(&kernel.form)) {
    present_all(*control);
  }
  for (auto& pass : kernel.passes) {
    for (auto& store : pass.stores) {
      present(store.value, false);
      if (store.exact) present(store.exact->term, false);
      present(store.place, true);
    }
  }
}

}  // namespace

Size iterations(const Loops& loops) {
  Size count = 1;
  for (const Loop& loop : loops) count = count * loop.counter.as_atom()->left;
  return count;
}

double typical_iterations(const Loops& loops) {
  double count = 1;
  for (const Loop& loop : loops) count *= static_cast<double>(loop.extent.hint());
  return count;
}

void for_each_root(const Kernel& kernel, const std::function<void(const TermRef&, bool)>& visit) {
  visit_roots(kernel, visit);
}

std::vector<TermRef> loads_in(const Kernel& kernel) {
  std::vector<TermRef> loads;
  TermWalk walk([&](const TermRef& term) {
    if (term->kind == Term::Kind::Load) loads.push_back(term);
  });
  for_each_root(kernel, [&](const TermRef& root, bool is_place) {
    if (!is_place) walk(root);
    for (const TermRef& operand : root->operands) walk(operand);
  });
  return loads;
}

void rewrite_terms(Kernel& kernel, TermRewrite rewrite) {
  visit_roots(kernel, [&](TermRef& term, bool) { term = rewrite(term); });
  for (Pass& pass : kernel.passes) {
    for (Loop& loop : pass.loops) loop.extent = rewrite(loop.extent);
  }
}

Signature signature_of(const Kernel& kernel) {
  Signature signature;
  const auto mention = [](std::vector<int>& ids, int id) {
    if (std::ranges::find(ids, id) == ids.end()) ids.push_back(id);
  };
  TermWalk walk([&](const TermRef& term) {
    if (term->kind == Term::Kind::Load) mention(signature.buffers, term->id);
    if (term->is(Primitive::Check)) mention(signature.faults, term->id);
  });
  for_each_root(kernel, [&](const TermRef& root, bool) { walk(root); });
  if (const auto* routine = std::get_if<Routine>(&kernel.form)) {
    for (int i = 0; i < std::ssize(routine->attributes.faults); ++i)
      signature.faults.push_back(routine->first_fault + i);
  }
  return signature;
}

}  // namespace firesteel::loop
