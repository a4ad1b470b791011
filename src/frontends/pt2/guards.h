// Guards are what export assumed of the inputs beyond their ranges, as Python expressions. The
// graph is right only where they hold.
#pragma once

#include <optional>
#include <span>

#include "frontends/aten/recorder.h"
#include "frontends/pt2/symbols.h"
#include "frontends/pt2/tree.h"

namespace firesteel::pt2 {

// A leaf of the call's inputs, as it was exported.
struct GuardedInput {
  Path path;
  std::optional<aten::Expected> tensor;
  std::optional<Size> number;
};

// Makes each guard a requirement of `symbols`.
void require_guards(const io::Json& guards, std::span<const GuardedInput> inputs, Symbols& symbols);

// Export writes no guard for what follows from sizes being at least 2, such as that x[1] exists or
// that s0 - 2 is a size. This requires whatever the ranges do not prove of the graph's sizes.
void require_views_inside(const Graph& graph, Symbols& symbols);

}  // namespace firesteel::pt2
