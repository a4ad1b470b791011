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

// The same for the kinds from ToReal on.
inline bool is_real(Atom::Kind kind) { return kind >= Atom::Kind::ToReal; }
std::int64_t apply_real(Atom::Kind kind, std::int64_t left, std::int64_t right);
Range range_of_real(Atom::Kind kind, Range left, Range right);
Size combine_real(Atom::Kind kind, const Size& left, const Size& right);
std::string show_real(const Atom& atom);

}  // namespace firesteel
