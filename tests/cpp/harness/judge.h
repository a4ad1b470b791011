// Holds any way of computing a graph against the evaluator.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "harness/error_bounds.h"
#include "harness/example.h"
#include "ir/reference/evaluate.h"

namespace firesteel::harness {

struct Tally {
  std::int64_t runs = 0;
  std::int64_t faults = 0;    // Runs that rightly raised one.
  std::int64_t compared = 0;  // Elements.
  std::int64_t open = 0;      // Elements that rounding leaves undecided, which are not compared.
};

struct Mismatch : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// What the evaluator makes of one call.
struct Outcome {
  std::optional<ErrorKind> fault;
  std::vector<Expected> nodes;
};

// Throws a Mismatch unless `run` gives the outcome's results or raises its fault.
void judge(const Graph& graph, const Outcome& outcome, const std::function<Evaluation()>& run,
           Tally& tally);

// Tries an example, given the outcome of each of its calls. Throws if something is wrong.
using Trial = std::function<void(const Example&, const std::vector<Outcome>&, Tally&)>;

// What went wrong in the first trial that fails, with the smallest graph that still shows it.
std::optional<std::string> find_failure(const Example& example, const std::vector<Trial>& trials,
                                        Tally& tally);

// The body of a property test: `quick` examples, or those that the environment asks for.
void expect_right_for_seeds(
    int quick, const std::function<Example(std::uint64_t seed)>& make_example,
    const std::function<std::vector<Trial>(std::uint64_t seed)>& make_trials);

}  // namespace firesteel::harness
