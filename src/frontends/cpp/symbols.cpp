#include "frontends/cpp/symbols.h"

#include <algorithm>
#include <utility>

#include "support/text.h"

namespace firesteel::cpp {
namespace {

// Beyond any size. Larger numbers stand for "to the end", and must enter no sum.
constexpr std::int64_t kLargestSymbol = std::int64_t{1} << 46;
// Forgetting costs at most a recompile for each graph.
constexpr std::size_t kMostHistoryKeys = std::size_t{1} << 20;

void require_known(const Size& size, std::string_view reason) {
  if (!is_found(size)) return;
  fail(ErrorKind::Unsupported,
       "{}, but that size depends on the data, so fullgraph cannot know it. Keep it a SymInt, or "
       "leave out fullgraph",
       reason);
}

}  // namespace

bool History::varies(std::uint64_t key, std::int64_t number) {
  const std::scoped_lock lock(mutex_);
  if (first_.size() >= kMostHistoryKeys) first_.clear();
  std::optional<std::int64_t>& first = first_.try_emplace(key, number).first->second;
  if (first != number) first.reset();
  return !first;
}

bool may_be_symbol(std::int64_t number) {
  return (number >= 2 && number <= kLargestSymbol) || (number <= -2 && number >= -kLargestSymbol);
}

Size Symbols::symbol(std::size_t index) const {
  return Size::parameter(static_cast<int>(index), {.low = 2}, values_[index]);
}

Size Symbols::symbol_for(std::int64_t number) {
  if (!may_be_symbol(number)) return number;
  if (number < 0) return -symbol_for(-number);
  const std::size_t index = std::ranges::find(values_, number) - values_.begin();
  if (index == values_.size()) {
    values_.push_back(number);
    replacements_.push_back(symbol(index));
  }
  return symbol(index);
}

Size Symbols::expression_for(std::int64_t number) {
  if (may_be_symbol(number) && std::ranges::count(values_, number) == 0) {
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (number % values_[i] == 0 && std::ranges::count(values_, number / values_[i]) != 0) {
        return symbol(i) * symbol_for(number / values_[i]);
      }
    }
  }
  return symbol_for(number);
}

std::int64_t Symbols::fix(const Size& size, const std::string& reason) {
  require_known(size, reason);
  const std::int64_t value = evaluate(size, values_);
  if (substituted(size, replacements_).is_constant()) return value;
  const Atom* const atom = size.as_atom();
  if (atom != nullptr && atom->is_symbol()) replacements_[atom->id] = value;
  assume({[=](SymbolValues values) { return evaluate(size, values) == value; },
          text("{} == {}, as {}", to_string(size), value, reason)});
  return value;
}

void Symbols::fix_all(const std::string& reason) {
  for (std::size_t i = 0; i < values_.size(); ++i) fix(symbol(i), reason);
}

bool Symbols::is_zero(const Size& size) {
  const bool outcome = value_of(size, values_) == 0;
  if (size.is_constant() || provably_different(size, 0)) return outcome;
  require_known(size, "the body compares a size or divides by it");
  assume({[=](SymbolValues values) { return (evaluate(size, values) == 0) == outcome; },
          text("{} {} 0, which the body tested", to_string(size), outcome ? "==" : "!=")});
  return outcome;
}

bool Symbols::is_negative(const Size& size) {
  const bool outcome = value_of(size, values_) < 0;
  if (provably_nonnegative(size) || provably_less(size, 0)) return outcome;
  require_known(size, "the body tests the sign of a size");
  assume({[=](SymbolValues values) { return (evaluate(size, values) < 0) == outcome; },
          text("{} {} 0, which the body tested", to_string(size), outcome ? "<" : ">=")});
  return outcome;
}

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Size::is_constant); }

bool has_found(const Shape& shape) {
  return std::ranges::any_of(shape, [](const Size& size) { return is_found(size); });
}

std::int64_t value_of(const Size& size, SymbolValues values, SymbolValues found) {
  if (size.is_constant()) return size.constant();
  if (!is_found(size)) return evaluate(size, values);
  const Replacement number = [&](const Atom& symbol) -> Size {
    if (symbol.id < Size::kFirstFound) return values[symbol.id];
    return found.empty() ? symbol.hint : found[symbol.id - Size::kFirstFound];
  };
  return substitute(size, number).constant();
}

std::vector<std::int64_t> values_of(const Shape& shape, SymbolValues values, SymbolValues found) {
  std::vector<std::int64_t> numbers;
  numbers.reserve(shape.size());
  for (const Size& size : shape) numbers.push_back(value_of(size, values, found));
  return numbers;
}

std::vector<std::int64_t> hints_of(const Shape& shape) {
  std::vector<std::int64_t> hints(shape.size());
  std::ranges::transform(shape, hints.begin(), &Size::hint);
  return hints;
}

Size substituted(const Size& size, const Shape& replacements) {
  if (size.is_constant()) return size;
  return substitute(size, [&](const Atom& symbol) {
    return symbol.id < Size::kFirstFound ? std::optional(replacements[symbol.id]) : std::nullopt;
  });
}

Graph substituted(Graph graph, const Shape& replacements) {
  change_sizes(graph, [&](const Size& size) { return substituted(size, replacements); });
  return graph;
}

}  // namespace firesteel::cpp
