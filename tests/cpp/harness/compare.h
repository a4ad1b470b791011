// Holds compiled code against the evaluator.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "harness/example.h"
#include "harness/machines.h"

namespace firesteel::harness {

struct Tally {
  std::int64_t runs = 0;
  std::int64_t faults = 0;    // Runs that rightly raised one.
  std::int64_t compared = 0;  // Elements.
  std::int64_t open = 0;      // Elements that rounding leaves undecided, which are not compared.
};

// Makes each call as 1, 2 and 5 threads: first one share of each step after another, with guards
// around every buffer, the arena and the scratch space; then through the runtime, on real threads.
// Returns what went wrong, with the smallest part of the graph that still shows it.
std::optional<std::string> find_failure(const Example& example, const std::vector<Machine>& on,
                                        Tally& tally);

// For named tests: on every machine, and few elements may be left open.
void expect_right(const Example& example);

}  // namespace firesteel::harness
