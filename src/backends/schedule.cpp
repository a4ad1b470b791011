#include "backends/schedule.h"

#include "support/text.h"

namespace firesteel {

std::string to_string(const Schedule& schedule) {
  std::string line = schedule.strategy;
  for (const auto& [name, value] : schedule.settings) line += text(" {}={}", name, value);
  return line;
}

}  // namespace firesteel
