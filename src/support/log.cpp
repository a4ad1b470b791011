#include "support/log.h"

#include <cstdio>
#include <cstdlib>
#include <string>

namespace firesteel {
namespace {

thread_local int quiet_logs = 0;

}  // namespace

QuietLog::QuietLog() { ++quiet_logs; }
QuietLog::~QuietLog() { --quiet_logs; }

bool logging(std::string_view topic) {
  const char* const topics = std::getenv("FIRESTEEL_LOG");
  if (topics == nullptr || quiet_logs > 0) return false;
  std::string list = "," + std::string(topics) + ",";
  std::erase(list, ' ');
  return list.find("," + std::string(topic) + ",") != std::string::npos;
}

// perf sets this variable for the program that it starts.
bool is_profiled() { return logging("perf") || std::getenv("PERF_BUILDID_DIR") != nullptr; }

void write_log(std::string_view message) { std::fwrite(message.data(), 1, message.size(), stderr); }

}  // namespace firesteel
