#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "ir/size/truth.h"

namespace firesteel::python {
namespace {

nb::set symbols_of(const Size& size) {
  nb::set symbols;
  for_each_atom(size, [&](const Atom& atom) {
    if (atom.is_symbol()) symbols.add(Size::parameter(atom.id, atom.range, atom.hint));
  });
  return symbols;
}

// The number of symbols up to the last one that `size` has, but for found ones.
int symbols_needed(const Size& size) {
  int count = 0;
  for_each_atom(size, [&](const Atom& atom) {
    if (atom.is_symbol() && atom.id < Size::kFirstFound) count = std::max(count, atom.id + 1);
  });
  return count;
}

Size replace(const Size& size, const nb::dict& replacements) {
  return substitute(size, [&](const Atom& atom) -> std::optional<Size> {
    const nb::object symbol = nb::cast(Size::parameter(atom.id, atom.range, atom.hint));
    if (!replacements.contains(symbol)) return std::nullopt;
    return nb::cast<Size>(replacements[symbol]);
  });
}

}  // namespace

void bind_sizes(nb::module_& module) {
  const nb::is_operator is_operator;
  nb::class_<Size>(module, "Size")
      .def(nb::init_implicit<std::int64_t>())
      .def_static("symbol",
                  [](int index, std::int64_t low, std::int64_t high, std::int64_t hint) {
                    return Size::parameter(index, {low, high}, hint);
                  })
      .def("__add__", [](const Size& a, const Size& b) { return a + b; })
      .def("__sub__", [](const Size& a, const Size& b) { return a - b; })
      .def("__mul__", [](const Size& a, const Size& b) { return a * b; })
      .def("__rmul__", [](const Size& a, const Size& b) { return a * b; })
      .def("__floordiv__", [](const Size& a, const Size& b) { return a / b; })
      .def("__mod__", [](const Size& a, const Size& b) { return a % b; })
      .def(
          "__eq__", [](const Size& a, const Size& b) { return a == b; }, is_operator)
      .def("__hash__", [](const Size& size) { return size.hash() >> 2; })
      .def("__repr__", [](const Size& size) { return to_string(size); })
      .def("min", [](const Size& a, const Size& b) { return min(a, b); })
      .def("max", [](const Size& a, const Size& b) { return max(a, b); })
      .def("is_equal", [](const Size& a, const Size& b) { return is_equal(a, b); })
      .def("is_at_most", [](const Size& a, const Size& b) { return is_at_most(a, b); })
      .def("at", [](const Size& size,
                    const std::vector<std::int64_t>& symbols) { return evaluate(size, symbols); })
      .def("replace", replace)
      .def_prop_ro("hint", &Size::hint)
      .def_prop_ro("is_constant", &Size::is_constant)
      .def_prop_ro("is_found", [](const Size& size) { return is_found(size); })
      .def_prop_ro("free_symbols", symbols_of)
      .def_prop_ro("symbols_needed", symbols_needed);
}

}  // namespace firesteel::python
