#include "frontends/cpp/argument_guards.h"

#include <set>
#include <utility>

#include "compiler/make_executable.h"
#include "frontends/cpp/lines.h"
#include "frontends/cpp/memory.h"
#include "runtime/tensor/indirect.h"
#include "support/text.h"

namespace firesteel::cpp {
namespace {

int symbol_in(const Size& size) { return size.monomials()[0].factors[0]->id; }

Shape sizes_then_strides(const TracedArguments::Layout& layout) {
  Shape numbers = layout.type.shape;
  numbers.insert(numbers.end(), layout.strides.begin(), layout.strides.end());
  return numbers;
}

// 0 if the arguments have no number at the symbol's place.
std::int64_t number_for(const runtime::Symbol& symbol, const Leaves& arguments) {
  if (symbol.axis == runtime::Symbol::kValue) {
    return Access::value(*arguments.integers[symbol.input - arguments.tensors.size()]);
  }
  const runtime::TensorView view = runtime::view_of(*arguments.tensors[symbol.input]);
  if (symbol.axis < std::ssize(view.shape)) return view.shape[symbol.axis];
  const std::size_t axis = symbol.axis - view.shape.size();
  return axis < view.strides.size() ? view.strides[axis] : 0;
}

}  // namespace

ArgumentGuards::ArgumentGuards(TracedArguments traced, int symbol_count)
    : traced_(std::move(traced)) {
  FormulaWriter formulas(symbol_count);
  signature_.symbols.resize(symbol_count);
  std::set<int> placed;
  int input = 0;
  const auto place_symbol = [&](const Size& size, int axis) {
    if (size.is_constant() || !placed.insert(symbol_in(size)).second) return;
    signature_.symbols[symbol_in(size)] = {
        .input = input, .axis = axis, .scale = size.monomials()[0].coefficient};
  };
  for (const TracedArguments::Layout& tensor : traced_.tensors) {
    signature_.inputs.push_back(port_of(tensor.type, tensor.strides, formulas));
    int axis = 0;
    for (const Size& size : sizes_then_strides(tensor)) place_symbol(size, axis++);
    ++input;
  }
  for (const Size& integer : traced_.integers) {
    integers_.push_back(formulas.add(integer));
    place_symbol(integer, runtime::Symbol::kValue);
    ++input;
  }
  if (std::ssize(placed) != symbol_count) {
    fail(ErrorKind::Internal, "a fullgraph function has a symbol that no argument gives");
  }
  signature_.formulas = std::move(formulas).finish();
  if (symbol_count == 0) fixed_values_ = signature_.formulas.evaluate({});
}

std::optional<int> ArgumentGuards::find_misfit(const Leaves& arguments,
                                               std::vector<std::int64_t>& symbols) const {
  symbols.assign(signature_.symbols.size(), 0);
  for (std::size_t i = 0; i < symbols.size(); ++i) {
    const runtime::Symbol& symbol = signature_.symbols[i];
    const std::int64_t number = number_for(symbol, arguments);
    if (!may_be_symbol(number) || number * symbol.scale < 0) return symbol.input;
    symbols[i] = number * symbol.scale;
  }
  std::vector<std::int64_t> own_values;
  if (!symbols.empty()) signature_.formulas.evaluate(symbols, own_values);
  const std::span<const std::int64_t> values = symbols.empty() ? fixed_values_ : own_values;

  int position = 0;
  for (const Tensor* const tensor : arguments.tensors) {
    const runtime::TensorView view = runtime::view_of(*tensor);
    const runtime::Port& port = signature_.inputs[position];
    // The body may have asked whether it is contiguous.
    if (view.strides.empty() != port.strides.empty() ||
        fit_of(view, port, values) != runtime::Fit::Exact) {
      return position;
    }
    ++position;
  }
  for (std::size_t i = 0; i < integers_.size(); ++i, ++position) {
    if (Access::value(*arguments.integers[i]) != values[integers_[i]]) return position;
  }
  return std::nullopt;
}

std::string ArgumentGuards::explain(int misfit, const Leaves& arguments, SymbolValues symbols,
                                    std::span<const std::string> labels) const {
  if (misfit >= std::ssize(traced_.tensors)) {
    const std::size_t integer = misfit - traced_.tensors.size();
    return text("SymInt {} of the arguments has changed to {}", integer,
                Access::value(*arguments.integers[integer]));
  }
  const auto strided = [](const Shape& strides) {
    return strides.empty() ? "" : " with the strides " + to_string(strides);
  };
  const Tensor& tensor = *arguments.tensors[misfit];
  const TracedArguments::Layout& traced = traced_.tensors[misfit];
  std::string reason = text("{} is {}{}, and was {}{}", labels[misfit], describe(tensor),
                            strided(constant_shape(Access::memory(tensor).strides)),
                            to_string(traced.type), strided(traced.strides));
  std::set<int> used;
  for (const Size& size : sizes_then_strides(traced)) {
    if (!size.is_constant()) used.insert(symbol_in(size));
  }
  for (const int symbol : used) {
    reason += symbols[symbol] == 0 ? text("; s{} is at least 2", symbol)
                                   : text("; s{} is now {}", symbol, symbols[symbol]);
  }
  return reason;
}

}  // namespace firesteel::cpp
