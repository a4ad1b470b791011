#include "tools/report/profile.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

namespace firesteel::report {
namespace {

constexpr double kPlainSeconds = 1;
constexpr int kFewestRounds = 5;
constexpr int kMostRounds = 500;

using Call = std::vector<Run>;

template <typename Item, typename Measure>
double median(const std::vector<Item>& items, Measure measure) {
  std::vector<double> values(items.size());
  std::ranges::transform(items, values.begin(), measure);
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

// Control flow, or a cache that grows, can give each call another course.
using Course = std::vector<std::tuple<int, std::vector<std::int64_t>, std::vector<std::int64_t>>>;

Course course_of(const Call& call) {
  Course course;
  for (const Run& run : call) course.emplace_back(run.program, run.parameters, run.step_runs);
  return course;
}

Call typical_call(const std::vector<Call>& alike) {
  Call typical = alike.front();
  for (std::size_t i = 0; i < typical.size(); ++i) {
    typical[i].start = median(alike, [&](const Call& call) { return call[i].start; });
    for (std::size_t step = 0; step < typical[i].step_seconds.size(); ++step) {
      typical[i].step_seconds[step] =
          median(alike, [&](const Call& call) { return call[i].step_seconds[step]; });
    }
  }
  return typical;
}

}  // namespace

Profile profile(const Calls& calls, int rounds) {
  std::vector<double> plain;
  std::map<Course, std::vector<Call>> timed;
  double spent = 0;
  const auto goes_on = [&] {
    const auto done = std::ssize(plain);
    if (rounds > 0) return done < rounds;
    return done < kFewestRounds || (spent < kPlainSeconds && done < kMostRounds);
  };
  while (goes_on()) {
    spent += plain.emplace_back(calls.plain());
    Call call = calls.timed();
    timed[course_of(call)].push_back(std::move(call));
  }
  const auto commonest =
      std::ranges::max_element(timed, {}, [](const auto& entry) { return entry.second.size(); });
  return {static_cast<int>(plain.size()), median(plain, std::identity{}),
          typical_call(commonest->second)};
}

}  // namespace firesteel::report
