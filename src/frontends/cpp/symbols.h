// Which numbers are symbols in a trace, and what the trace has assumed of them.
#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/graph/graph.h"

namespace firesteel::cpp {

using SymbolValues = std::span<const std::int64_t>;

// Remembers the first number that was seen under each key. For any number of threads.
class History {
 public:
  // Whether another number has ever been seen under `key`.
  bool varies(std::uint64_t key, std::int64_t number);

 private:
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::optional<std::int64_t>> first_;
};

struct Assumption {
  std::function<bool(SymbolValues)> holds;  // It may also throw an Error that says why not.
  std::string text;                         // Such as "s0 < 8, which the body tested".
};

// 0 and 1 never become symbols, since they broadcast and change ranks; nor does -1, which stands
// for a size that is left out.
bool may_be_symbol(std::int64_t number);

class Symbols {
 public:
  // A symbol or its negative, if `number` may be one. Equal numbers share it.
  Size symbol_for(std::int64_t number);
  // Also tries the products of two symbols, as a reshape asks for them.
  Size expression_for(std::int64_t number);

  // The value at hand, which is from now on assumed. These throw for a size that the run finds.
  std::int64_t fix(const Size& size, const std::string& reason);
  void fix_all(const std::string& reason);
  // The outcome at hand, which is from now on assumed.
  bool is_zero(const Size& size);
  bool is_negative(const Size& size);
  void assume(Assumption assumption) { assumptions_.push_back(std::move(assumption)); }

  SymbolValues values() const { return values_; }
  // For each symbol, itself, or its value if that was fixed.
  const Shape& replacements() const { return replacements_; }
  const std::vector<Assumption>& assumptions() const { return assumptions_; }

 private:
  Size symbol(std::size_t index) const;

  std::vector<std::int64_t> values_;
  Shape replacements_;
  std::vector<Assumption> assumptions_;
};

bool is_static(const Shape& shape);
bool has_found(const Shape& shape);
// Until a run has given `found`, hints stand in for those.
std::int64_t value_of(const Size& size, SymbolValues values, SymbolValues found = {});
std::vector<std::int64_t> values_of(const Shape& shape, SymbolValues values,
                                    SymbolValues found = {});
std::vector<std::int64_t> hints_of(const Shape& shape);
inline Shape constant_shape(SymbolValues sizes) { return {sizes.begin(), sizes.end()}; }

// With `replacements[i]` in the place of symbol i. Found sizes stay.
Size substituted(const Size& size, const Shape& replacements);
Graph substituted(Graph graph, const Shape& replacements);

}  // namespace firesteel::cpp
