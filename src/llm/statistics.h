// docs/llm.md says what each counts.
#pragma once

#include <cstdint>

namespace firesteel::llm {

struct Statistics {
  std::int64_t running = 0;
  std::int64_t pages_total = 0;
  std::int64_t pages_used = 0;
  std::int64_t pages_cached = 0;

  std::int64_t steps = 0;
  std::int64_t prompt_tokens = 0;
  std::int64_t cached_tokens = 0;
  std::int64_t generated_tokens = 0;
  std::int64_t drafted_tokens = 0;
  std::int64_t accepted_tokens = 0;
  std::int64_t preemptions = 0;
};

}  // namespace firesteel::llm
