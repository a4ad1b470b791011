// A description of the machine. Schedules take every width and block size from it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/dtype.h"

namespace firesteel {

struct Target {
  std::string triple;
  std::string cpu;
  std::string features;  // In LLVM's spelling, such as "+avx2,+fma".

  int vector_bytes = 16;
  int vector_registers = 16;
  bool has_fma = false;
  bool has_float16_conversions = false;
  bool is_intel = false;  // Some instructions have another cost there.
  // Whether it can start as many additions as multiply-adds in a cycle, on top of those.
  bool has_separate_adders = false;
  // Features that it lacks, but whose dot instructions it takes, spelled out in plain arithmetic.
  // That tests their schedules and layouts on any machine.
  std::string emulated_features;

  std::int64_t cache_line_bytes = 64;
  std::int64_t level1_bytes = std::int64_t{32} << 10;
  std::int64_t level2_bytes = std::int64_t{512} << 10;

  int cores = 16;  // Only a guide to how finely work is cut.

  int lanes(DType dtype) const { return vector_bytes / byte_size(dtype); }
  bool has_feature(std::string_view name) const;
  bool emulates(std::string_view name) const;
};

// Such as "avx2" or "neon".
std::vector<std::string_view> target_names();
// With typical caches. Throws for any other name.
Target named_target(std::string_view name);

// The machine that runs this process, given what the code generator detects.
Target describe_host(std::string triple, std::string cpu, std::string features);

}  // namespace firesteel
