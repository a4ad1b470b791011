#include "harness/judge.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "harness/random.h"
#include "harness/shrink.h"
#include "support/text.h"

namespace firesteel::harness {
namespace {

std::vector<Outcome> outcomes_of(const Example& example) {
  std::vector<Outcome> outcomes;
  for (const Call& call : example.calls) {
    try {
      outcomes.push_back({.nodes = expect_nodes(example.graph, call)});
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Index && error.kind() != ErrorKind::Runtime) throw;
      outcomes.push_back({error.kind()});
    }
  }
  return outcomes;
}

std::string show(Number number) {
  return std::visit([](auto value) { return text("{}", value); }, number);
}

void compare(const std::string& name, const Array& got, const Expected& expected, Tally& tally) {
  std::int64_t wrong = 0;
  std::string first;
  for_each_index(got.shape, [&](const Integers& index, std::int64_t i) {
    const double error = as_double(expected.error.get(i));
    ++(std::isinf(error) ? tally.open : tally.compared);
    const Number a = got.get(i);
    const Number b = expected.value.get(i);
    const bool malformed = got.dtype == DType::Bool && got.bytes[i] > std::byte{1};
    const bool both_nan = std::isnan(as_double(a)) && std::isnan(as_double(b));
    const bool close = error > 0 && std::abs(as_double(a) - as_double(b)) <= error;
    if (!malformed && (a == b || both_nan || close || std::isinf(error))) return;
    if (wrong++ > 0) return;
    first = text("{} is {}, not {} (within {:.2g})", to_string(Shape(index.begin(), index.end())),
                 malformed ? "neither 0 nor 1" : show(a), show(b), error);
  });
  if (wrong > 0) throw Mismatch(text("{}{}; {} of {} are wrong", name, first, wrong, got.count()));
}

std::optional<std::string> attempt(const Trial& trial, const Example& example,
                                   const std::vector<Outcome>& outcomes, Tally& tally) {
  try {
    trial(example, outcomes, tally);
  } catch (const std::exception& error) {
    return error.what();
  }
  return std::nullopt;
}

}  // namespace

void judge(const Graph& graph, const Outcome& outcome, const std::function<Evaluation()>& run,
           Tally& tally) {
  ++tally.runs;
  Evaluation got;
  try {
    got = run();
  } catch (const Error& error) {
    if (error.kind() != outcome.fault) throw Mismatch(text("the wrong fault: {}", error.what()));
    ++tally.faults;
    return;
  }
  if (outcome.fault) throw Mismatch("a fault was not raised");
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    compare(text("output {}", i), got.outputs.at(i), outcome.nodes[graph.outputs[i].node], tally);
  }
  for (std::size_t i = 0; i < graph.updates.size(); ++i) {
    const auto [input, node] = graph.updates[i];
    compare(text("updated input {}", input), got.updates.at(i), outcome.nodes[node], tally);
  }
}

std::optional<std::string> find_failure(const Example& example, const std::vector<Trial>& trials,
                                        Tally& tally) {
  const std::vector<Outcome> outcomes = outcomes_of(example);
  for (const Trial& trial : trials) {
    std::optional<std::string> failure = attempt(trial, example, outcomes, tally);
    if (!failure) continue;
    // Compiled code need not raise a fault in an element that a smaller graph no longer uses.
    if (std::ranges::any_of(outcomes, [](const Outcome& x) { return x.fault.has_value(); })) {
      return *failure + "\n" + to_string(example);
    }
    const Example smallest = shrink(example, [&](const Example& smaller) {
      Tally unused;
      const auto again = attempt(trial, smaller, outcomes_of(smaller), unused);
      if (again) failure = again;
      return again.has_value();
    });
    return *failure + "\n" + to_string(smallest);
  }
  return std::nullopt;
}

void expect_right_for_seeds(
    int quick, const std::function<Example(std::uint64_t seed)>& make_example,
    const std::function<std::vector<Trial>(std::uint64_t seed)>& make_trials) {
  constexpr int kMostFailures = 8;
  Tally tally;
  int examples = 0;
  int undecided = 0;
  int failures = 0;
  for (const std::uint64_t seed : seeds(quick)) {
    ++examples;
    const Tally before = tally;
    const auto failure = find_failure(make_example(seed), make_trials(seed), tally);
    if (tally.open - before.open > tally.compared - before.compared) ++undecided;
    if (!failure) continue;
    ADD_FAILURE() << text("FIRESTEEL_TEST_SEED={}: {}", seed, *failure);
    if (++failures == kMostFailures) break;
  }
  std::puts(text("{} graphs, {} runs, {} faults raised, {} elements compared, {} left open",
                 examples, tally.runs, tally.faults, tally.compared, tally.open)
                .c_str());
  EXPECT_LE(undecided, 1 + (examples / 10)) << "rounding leaves too many graphs undecided";
}

}  // namespace firesteel::harness
