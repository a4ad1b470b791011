// Writes symbolic sizes as the runtime's formulas, each shared part once.
#pragma once

#include <cstdint>
#include <map>
#include <tuple>
#include <unordered_map>

#include "ir/size/size.h"
#include "runtime/plan/formulas.h"

namespace firesteel {

class FormulaWriter {
 public:
  explicit FormulaWriter(int parameter_count, int found_count = 0)
      : formulas_{parameter_count, {}, found_count} {}

  // The position of the formula for `size`, which must hold no counter.
  int add(const Size& size);
  runtime::Formulas finish() && { return std::move(formulas_); }

 private:
  using Kind = runtime::Formula::Kind;

  int add_atom(const AtomRef& atom);
  int intern(Kind kind, std::int64_t left, std::int64_t right = 0);

  runtime::Formulas formulas_;
  std::map<std::tuple<Kind, std::int64_t, std::int64_t>, int> positions_;
  std::unordered_map<AtomRef, int> atom_positions_;  // Spares walking a shared atom again.
};

}  // namespace firesteel
