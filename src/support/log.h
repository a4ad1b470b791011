// Diagnostics on request: FIRESTEEL_LOG is a comma-separated list of topics.
#pragma once

#include <string_view>

namespace firesteel {

bool logging(std::string_view topic);

// While one lives, its thread logs no topic: for work that is not the user's.
class [[nodiscard]] QuietLog {
 public:
  QuietLog();
  QuietLog(const QuietLog&) = delete;
  QuietLog& operator=(const QuietLog&) = delete;
  ~QuietLog();
};

// Whether Linux's perf should be told the names of kernels.
bool is_profiled();

// Writes to standard error in one piece, so that threads do not interleave.
void write_log(std::string_view message);

}  // namespace firesteel
