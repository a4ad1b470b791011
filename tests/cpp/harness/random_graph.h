#pragma once

#include <cstdint>

#include "harness/example.h"

namespace firesteel::harness {

// A graph of up to a dozen operations of any kind, and calls that are valid for it.
Example random_example(std::uint64_t seed);

}  // namespace firesteel::harness
