#pragma once

#include <functional>

#include "harness/example.h"

namespace firesteel::harness {

// Drops calls, roots and nodes, and makes layouts plain, for as long as the example still fails.
Example shrink(Example example, const std::function<bool(const Example&)>& fails);

}  // namespace firesteel::harness
