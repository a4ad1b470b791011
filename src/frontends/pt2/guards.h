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
  std::string name;  // Of its placeholder, which export makes from the path.
  std::optional<aten::Expected> tensor;
  std::optional<Size> number;
};

// Makes each guard a requirement of `symbols`.
void require_guards(const io::Json& guards, std::span<const GuardedInput> inputs, Symbols& symbols);

}  // namespace firesteel::pt2
