// What a caller asks for, and the mailbox through which the answer reaches them.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <limits>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "llm/sampling.h"

namespace firesteel::llm {

struct RequestOptions {
  std::optional<int> max_new_tokens;  // The context's end stops it in any case.
  Sampling sampling;
  std::vector<std::int32_t> stop_tokens;
  bool ignore_eos = false;      // Leaves out the model's own stop tokens.
  std::optional<int> logprobs;  // How many alternatives each token comes with.
  bool prompt_logprobs = false;
};

// Log-probabilities are the model's own, before any option of sampling.
struct Token {
  std::int32_t id = 0;
  float logprob = std::numeric_limits<float>::quiet_NaN();
  std::vector<Candidate> top_logprobs;
};

enum class Finish : std::uint8_t { None, Stop, Length, Cancelled, Error };

struct Update {
  std::vector<Token> tokens;
  std::vector<Token> prompt;  // With `prompt_logprobs`, all but its first token, and only once.
  Finish finish = Finish::None;
  std::string error;
  int cached_tokens = 0;  // Of the prompt.
};

// Any thread may use it. Tokens wait here until they are read, so a slow reader holds up nobody.
class Request {
 public:
  explicit Request(std::int64_t id) : id_(id) {}

  std::int64_t id() const { return id_; }
  void cancel() { is_cancelled_ = true; }
  bool is_cancelled() const { return is_cancelled_; }

  // Waits for a token or the end, or only for the end. False if the time has run out.
  bool wait(std::chrono::duration<double> timeout, bool to_end);
  // The tokens since the last call.
  Update take();

  // The engine's side.
  void deliver(Update news);

 private:
  std::int64_t id_;
  std::atomic<bool> is_cancelled_ = false;
  std::mutex mutex_;
  // Waking a thread for nothing would take a core from the model for a moment.
  std::condition_variable has_news_;
  std::condition_variable has_ended_;
  Update unread_;
};

}  // namespace firesteel::llm
