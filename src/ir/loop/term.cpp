#include "ir/loop/term.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace firesteel::loop {
namespace {

TermRef seal(Term term) {
  for (const TermRef& operand : term.operands) term.counters |= operand->counters;
  for (const Size& size : term.sizes) term.counters |= counters_of(size);
  return std::make_shared<const Term>(std::move(term));
}

// Integers wrap and sizes do not, so only arithmetic that stays far from the ends is folded.
bool is_modest(const Size& size) {
  constexpr std::int64_t kLimit = std::int64_t{1} << 24;
  const auto modest = [](std::int64_t number) { return number > -kLimit && number < kLimit; };
  return modest(size.constant()) && size.monomials().size() <= 8 &&
         std::ranges::all_of(size.monomials(), [&](const Monomial& monomial) {
           return modest(monomial.coefficient) && monomial.factors.size() <= 3;
         });
}

TermRef truth(bool holds) { return constant_term(DType::Bool, std::int64_t{holds ? 1 : 0}); }

TermRef fold_sizes(Primitive primitive, const Size& a, const Size& b) {
  const auto plain_division = [&] { return provably_nonnegative(a) && provably_less(0, b); };
  switch (primitive) {
    case Primitive::Add: return index_term(a + b);
    case Primitive::Subtract: return index_term(a - b);
    case Primitive::Multiply:
      return has_counters(a) && has_counters(b) ? nullptr : index_term(a * b);
    case Primitive::Divide:
      return !has_counters(b) && plain_division() ? index_term(a / b) : nullptr;
    case Primitive::Remainder:
      return !has_counters(b) && plain_division() ? index_term(a % b) : nullptr;
    case Primitive::Minimum: return index_term(min(a, b));
    case Primitive::Maximum: return index_term(max(a, b));
    case Primitive::Less: return fold_sizes(Primitive::LessEqual, a + 1, b);
    case Primitive::LessEqual:
      if (provably_at_most(a, b)) return truth(true);
      return provably_less(b, a) ? truth(false) : nullptr;
    case Primitive::Equal:
    case Primitive::NotEqual:
      if (a != b && !provably_different(a, b)) return nullptr;
      return truth((a == b) == (primitive == Primitive::Equal));
    default: return nullptr;
  }
}

std::optional<bool> known_truth(const Term& term) {
  if (term.kind != Term::Kind::Constant || term.dtype != DType::Bool) return std::nullopt;
  return as_double(term.number) != 0;
}

TermRef fold(Primitive primitive, const std::vector<TermRef>& operands) {
  if (primitive == Primitive::Select) {
    const auto condition = known_truth(*operands[0]);
    return condition ? operands[*condition ? 1 : 2] : nullptr;
  }
  if (operands.size() != 2) return nullptr;
  if (primitive == Primitive::Check)
    return known_truth(*operands[1]) == true ? operands[0] : nullptr;
  if (primitive == Primitive::And || primitive == Primitive::Or) {
    for (int side = 0; side < 2; ++side) {
      if (known_truth(*operands[side]) == (primitive == Primitive::And)) return operands[1 - side];
    }
  }
  const auto a = as_size(*operands[0]);
  const auto b = as_size(*operands[1]);
  return a && b && is_modest(*a) && is_modest(*b) ? fold_sizes(primitive, *a, *b) : nullptr;
}

}  // namespace

std::uint64_t counters_of(const Size& size) {
  std::uint64_t counters = 0;
  for (const Monomial& monomial : size.monomials()) {
    for (const AtomRef& factor : monomial.factors) counters |= factor->counters;
  }
  return counters;
}

std::optional<Size> as_size(const Term& term) {
  if (term.kind == Term::Kind::Index) return term.sizes[0];
  if (term.kind != Term::Kind::Constant || term.dtype != DType::Int64) return std::nullopt;
  return std::get<std::int64_t>(term.number);
}

TermRef constant_term(DType dtype, Number number) {
  return seal({.kind = Term::Kind::Constant, .dtype = dtype, .number = convert(number, dtype)});
}

TermRef index_term(const Size& value) {
  if (value.is_constant()) return constant_term(DType::Int64, value.constant());
  return seal({.kind = Term::Kind::Index, .dtype = DType::Int64, .sizes = {value}});
}

TermRef load_term(DType dtype, int buffer, const Size& offset, std::vector<TermRef> indirect) {
  return seal({.kind = Term::Kind::Load,
               .dtype = dtype,
               .operands = std::move(indirect),
               .sizes = {offset},
               .id = buffer});
}

TermRef apply_term(Primitive primitive, DType dtype, std::vector<TermRef> operands, int fault) {
  if (primitive == Primitive::Cast && operands[0]->dtype == dtype) return operands[0];
  if (TermRef folded = fold(primitive, operands)) return folded;
  return seal({.kind = Term::Kind::Apply,
               .dtype = dtype,
               .operands = std::move(operands),
               .primitive = primitive,
               .id = fault});
}

TermRef guarded_term(Shape conditions, TermRef inside, TermRef outside) {
  std::erase_if(conditions, provably_nonnegative);
  if (conditions.empty()) return inside;
  if (std::ranges::any_of(conditions, [](const Size& size) { return provably_less(size, 0); })) {
    return outside;
  }
  return seal({.kind = Term::Kind::Guarded,
               .dtype = inside->dtype,
               .operands = {std::move(inside), std::move(outside)},
               .sizes = std::move(conditions)});
}

TermRef result_term(DType dtype, int id, bool of_this_pass) {
  const std::uint64_t counters = of_this_pass ? ~std::uint64_t{0} : 0;
  return seal({.kind = Term::Kind::Result, .dtype = dtype, .id = id, .counters = counters});
}

void TermWalk::operator()(const TermRef& term) {
  if (!term || !seen_.insert(term.get()).second) return;
  for (const TermRef& operand : term->operands) (*this)(operand);
  visit_(term);
}

std::vector<TermRef> loads_in(const TermRef& term) {
  std::vector<TermRef> loads;
  TermWalk([&](const TermRef& part) {
    if (part->kind == Term::Kind::Load) loads.push_back(part);
  })(term);
  return loads;
}

int cost_of(const TermRef& term) {
  int cost = 0;
  TermWalk([&](const TermRef& part) {
    if (part->kind == Term::Kind::Apply) cost += facts(part->primitive).cost;
    if (part->kind == Term::Kind::Load || part->kind == Term::Kind::Guarded) ++cost;
  })(term);
  return cost;
}

Size TermRewrite::operator()(const Size& size) const {
  return replace_ && has_counters(size) ? substitute(size, replace_) : size;
}

TermRef TermRewrite::operator()(const TermRef& term) {
  if (!term || term->kind == Term::Kind::Constant) return term;
  if (const auto found = done_.find(term); found != done_.end()) return found->second;
  std::vector<TermRef> operands;
  Shape sizes;
  for (const TermRef& operand : term->operands) operands.push_back((*this)(operand));
  for (const Size& size : term->sizes) sizes.push_back((*this)(size));
  TermRef copy = term;
  if (term->kind == Term::Kind::Index) {
    copy = index_term(sizes[0]);
  } else if (term->kind == Term::Kind::Load) {
    copy = load_term(term->dtype, term->id, sizes[0], operands);
  } else if (term->kind == Term::Kind::Apply) {
    copy = apply_term(term->primitive, term->dtype, operands, term->id);
  } else if (term->kind == Term::Kind::Guarded) {
    copy = guarded_term(std::move(sizes), operands[0], operands[1]);
  }
  // A term that has collapsed into an operand, as a guard that always holds does, is finished.
  const bool is_finished = std::ranges::count(operands, copy) != 0;
  return done_[term] = finish_ && !is_finished ? finish_(copy) : copy;
}

Replacement replacing(std::vector<std::pair<Size, Size>> pairs) {
  return [pairs = std::move(pairs)](const Atom& symbol) -> std::optional<Size> {
    if (symbol.kind != Atom::Kind::Counter) return std::nullopt;
    for (const auto& [counter, value] : pairs) {
      if (counter.as_atom()->id == symbol.id) return value;
    }
    return std::nullopt;
  };
}

}  // namespace firesteel::loop
