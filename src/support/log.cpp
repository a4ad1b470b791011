#include "support/log.h"

#include <cstdio>
#include <cstdlib>
#include <string>

namespace firesteel {

bool logging(std::string_view topic) {
  const char* const topics = std::getenv("FIRESTEEL_LOG");
  if (topics == nullptr) return false;
  return ("," + std::string(topics) + ",").find("," + std::string(topic) + ",") !=
         std::string::npos;
}

void write_log(std::string_view message) { std::fwrite(message.data(), 1, message.size(), stderr); }

}  // namespace firesteel
