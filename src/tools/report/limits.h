// What the machine can do at best, measured with generated code at its own vector width.
#pragma once

#include <cstdint>
#include <vector>

namespace firesteel::report {

struct Bandwidth {
  double working_set;  // The bytes that all threads together read over and over.
  double bytes_per_second;
};

struct Limits {
  double flops_per_second = 0;        // Of multiply-adds in float32.
  std::vector<Bandwidth> bandwidths;  // By rising working set. The last is that of memory.

  double memory_bandwidth() const { return bandwidths.back().bytes_per_second; }
  // No working set this large is read faster.
  double bandwidth_for(double working_set) const;
};

// Takes about `seconds`. `memory_bytes` should be several times the largest cache.
Limits measure_limits(int threads, double seconds, std::int64_t memory_bytes);

// A quick measurement, made once for each number of threads.
Limits machine_limits(int threads);

}  // namespace firesteel::report
