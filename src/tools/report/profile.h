// What a front end observes of a model: the programs that it became, and the times of its calls.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "compiler/compile.h"
#include "tools/report/probe.h"

namespace firesteel::report {

// A graph break or a fallback.
struct Notice {
  std::string what;
  std::string source;
};

// One run of one program, within a call of the model.
struct Run {
  int program = 0;
  std::vector<std::int64_t>
      parameters;    // The given ones, and then the last value of each found one.
  double start = 0;  // In seconds since the call began.
  std::vector<double> step_seconds;
  std::vector<std::int64_t> step_runs;  // How often each step ran, if that was counted.
};

struct Subject {
  std::string title;
  std::vector<std::string> inputs;  // Such as "float32[1, 3]".
  int threads = 1;
  int graph_count = 1;  // A graph with fallbacks or a backward pass has several programs.
  std::vector<Notice> breaks;
  std::vector<Notice> fallbacks;
  std::vector<std::string> notes;
  std::vector<StageTime> compile_times;
  std::vector<CompiledGraph> programs;  // With their details.
  std::vector<std::string> choices;     // For the view inside products.
  std::vector<Probe> probes;
};

// Two ways to call a model that is warm.
struct Calls {
  std::function<double()> plain;  // Gives its time.
  std::function<std::vector<Run>()> timed;
};

struct Profile {
  int rounds = 0;
  double call_seconds = 0;  // The median of the plain calls.
  std::vector<Run> runs;    // Each time is the median of the timed calls.
};

// Calls in both ways by turns, so that both meet the same noise. If `rounds` is 0, it goes on for
// about two seconds.
Profile profile(const Calls& calls, int rounds);

}  // namespace firesteel::report
