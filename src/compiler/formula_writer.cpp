#include "compiler/formula_writer.h"

#include <algorithm>
#include <optional>

#include "support/real_bits.h"
#include "support/text.h"

namespace firesteel {

int FormulaWriter::intern(Kind kind, std::int64_t left, std::int64_t right) {
  const auto [entry, is_new] =
      positions_.try_emplace({kind, left, right}, static_cast<int>(formulas_.list.size()));
  if (is_new) formulas_.list.push_back({kind, left, right});
  return entry->second;
}

int FormulaWriter::add_atom(const AtomRef& atom) {
  if (atom->is_symbol()) {
    int id = atom->id;
    if (id >= Size::kFirstFound) {
      formulas_.found_count = std::max(formulas_.found_count, id - Size::kFirstFound + 1);
      id += formulas_.parameter_count - Size::kFirstFound;
    }
    if (atom->kind == Atom::Kind::Counter ||
        id >= formulas_.parameter_count + formulas_.found_count) {
      fail(ErrorKind::Internal, "{} is not a parameter of the program", to_string(Size(atom)));
    }
    return intern(Kind::Parameter, id);
  }
  if (const auto known = atom_positions_.find(atom); known != atom_positions_.end()) {
    return known->second;
  }
  Kind kind = Kind::FloorDivide;
  if (atom->kind == Atom::Kind::Minimum) kind = Kind::Minimum;
  if (atom->kind == Atom::Kind::Maximum) kind = Kind::Maximum;
  if (atom->kind >= Atom::Kind::ToReal) {
    kind = static_cast<Kind>(static_cast<int>(Kind::ToReal) +
                             static_cast<int>(real_step_of(atom->kind)));
  }
  const int left = add(atom->left);
  const int position = intern(kind, left, add(atom->right));
  atom_positions_.emplace(atom, position);
  return position;
}

int FormulaWriter::add(const Size& size) {
  const auto extend = [&](std::optional<int>& whole, Kind kind, int part) {
    whole = whole ? intern(kind, *whole, part) : part;
  };
  std::optional<int> sum;
  for (const Monomial& monomial : size.monomials()) {
    std::optional<int> product;
    for (const AtomRef& factor : monomial.factors) {
      extend(product, Kind::Multiply, add_atom(factor));
    }
    if (monomial.coefficient != 1) {
      extend(product, Kind::Multiply, intern(Kind::Constant, monomial.coefficient));
    }
    extend(sum, Kind::Add, *product);
  }
  if (!sum || size.constant() != 0) extend(sum, Kind::Add, intern(Kind::Constant, size.constant()));
  return *sum;
}

}  // namespace firesteel
