// Which tensors and SymInts one version of a `fullgraph` function serves.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "firesteel/tree.h"
#include "frontends/cpp/symbols.h"
#include "runtime/executable/signature.h"

namespace firesteel::cpp {

// In these, each size, stride and integer is a constant, or a symbol times 1 or -1.
struct TracedArguments {
  struct Layout {
    Type type;
    Shape strides;  // None for a contiguous tensor.
  };
  std::vector<Layout> tensors;
  Shape integers;
};

class ArgumentGuards {
 public:
  ArgumentGuards() = default;
  ArgumentGuards(TracedArguments traced, int symbol_count);

  // Works out the symbols. Gives the position of the first tensor that does not fit, or for a
  // SymInt its position after the tensors. The counts must be those that were traced.
  std::optional<int> find_misfit(const Leaves& arguments, std::vector<std::int64_t>& symbols) const;
  // Of what `find_misfit` gave. `labels` name the tensors.
  std::string explain(int misfit, const Leaves& arguments, SymbolValues symbols,
                      std::span<const std::string> labels) const;

 private:
  TracedArguments traced_;
  // Its inputs are the tensors. A symbol may come from a SymInt, whose `input` counts on after
  // them, or from a stride, whose `axis` counts on after the sizes.
  runtime::Signature signature_;
  std::vector<int> integers_;               // Formulas.
  std::vector<std::int64_t> fixed_values_;  // Of the formulas, if there are no symbols.
};

}  // namespace firesteel::cpp
