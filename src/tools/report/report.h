// What the compiler made of a model, and where the time of a call goes.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tools/report/limits.h"
#include "tools/report/profile.h"

namespace firesteel::report {

enum class Bound : std::uint8_t { Compute, Cache, Memory };
std::string_view name_of(Bound bound);

// Sums over one call of the model.
struct Usage {
  std::int64_t runs = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
  std::array<double, 3> least_seconds = {};  // At the machine's limit, by the Bound that sets it.

  Usage& operator+=(const Usage& other);
  double gigaflops() const;
  double gigabytes_per_second() const;
  double share_of_limit() const;
  Bound bound() const;
};

struct Operator {
  std::string name;
  std::string source;
};

// Why a kernel's result goes to memory.
struct Stop {
  int reader;  // Among the kernels, or -1 for the caller.
  std::string reason;
};

// A step of a program.
struct Kernel {
  std::string name;
  int program = 0;
  int step = 0;
  int group = 0;
  std::string source;
  std::vector<Operator> operators;
  std::vector<Operator> views;
  std::vector<Stop> stops;
  std::string schedule;
  bool is_vectorised = false;
  bool is_control = false;    // No kernel, but a step between them.
  bool is_generated = false;  // Neither that nor a routine.
  // What the runtime shares among threads, in the run with the most work.
  std::int64_t tasks = 0;
  std::int64_t work = 0;
  Usage usage;
};

// The kernels that share their code, as those of repeated layers do.
struct Group {
  std::vector<int> kernels;
  std::string symbol;  // In the code of their program.
  Usage usage;
};

// All runs of a kernel within one run of its program.
struct Span {
  int kernel;
  double start;
  double seconds;
};

// It leaves out the programs that the profiled call did not run.
struct Report {
  Subject subject;
  Limits limits;
  int rounds = 0;
  double call_seconds = 0;
  int native_calls = 0;
  int operator_count = 0;
  std::int64_t arena_bytes = 0;  // The largest, since programs share their arena.
  std::vector<Kernel> kernels;   // In the order of their first run.
  std::vector<Group> groups;     // The costliest first.
  std::vector<Span> timeline;
  std::vector<std::string> course;  // What each loop, branch and size from data came to.
  Usage total;

  double compile_seconds() const;
  double vectorised_share() const;  // Of the generated kernels' time.
  // Without the control steps.
  std::int64_t kernel_count() const;
  std::int64_t distinct_count() const;
};

Report make_report(Subject subject, Profile profile, Limits limits);

// `part / whole`, or 0 if the whole is.
double share(double part, double whole);

// Those that a GPU is rated for if a program runs on one, and else the CPU's as measured.
Limits limits_for(const Subject& subject);

}  // namespace firesteel::report
