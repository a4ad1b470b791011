// What the files of this folder share about atoms.
#pragma once

#include <compare>

#include "ir/size/size.h"

namespace firesteel {

// A floor division, minimum or maximum as it stands, without simplifying.
Size make_atom(Atom::Kind kind, const Size& left, const Size& right);
// The same, simplified.
Size combine(Atom::Kind kind, const Size& left, const Size& right);

std::strong_ordering compare(const Atom& a, const Atom& b);
Size to_size(const Monomial& monomial);
std::int64_t floor_divide(std::int64_t a, std::int64_t b);

// The range of an atom of this kind with these operands.
Range range_of(Atom::Kind kind, const Size& left, const Size& right);

}  // namespace firesteel
