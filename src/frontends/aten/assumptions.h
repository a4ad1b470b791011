// What a lowering needs of sizes. Constants are tested at once. A relation of symbols is recorded,
// and the front end checks it before each run: see Recorder::assumptions.
//
//   require_sizes(x, is_at_most(k, x.size(axis)), "k is out of range");
//   if (decide(x, is_equal(x.size(axis), 1), "which sizes are 1 decides the rank")) ...
//
// What the primitives need of their operands' shapes is recorded without being asked for.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph/control.h"
#include "ir/size/truth.h"
#include "support/text.h"

namespace firesteel::aten {

// The graph of a Recorder, and so of every value that a lowering sees.
struct RecordedGraph : Graph {
  bool runs_at_hints = false;          // Then a condition that fails there is the caller's mistake.
  bool has_only_kernels = false;       // See Recorder::keep_to_kernels.
  std::vector<SizeCondition> assumed;  // By the call that is being recorded.

  // Throws Error(Invalid) with the condition's text if it is known to fail.
  void assume(SizeCondition condition);
};

// In each of these, `x` is any value of the call.

template <typename... Args>
void require_sizes(Value x, const Size& holds, fmt::format_string<const Args&...> pattern,
                   const Args&... arguments) {
  if (holds == 1) return;
  static_cast<RecordedGraph*>(x.graph)->assume({holds, text<Args...>(pattern, arguments...)});
}
// `name` says what `x` is to the operator.
void require_shape(Value x, const Shape& shape, std::string_view name);

// The outcome at the hints, which is from now on assumed.
bool decide(Value x, const Size& truth, std::string_view reason);
// Likewise the value.
std::int64_t fix_size(Value x, const Size& size, std::string_view reason);

// The sizes at the hints.
Shape at_hints(Shape shape);

}  // namespace firesteel::aten
