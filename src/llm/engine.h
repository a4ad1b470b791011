// Generates tokens for any number of callers, on a thread of its own. Any thread may call it.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "llm/model/manifest.h"
#include "llm/request.h"
#include "llm/statistics.h"
#include "support/error.h"

namespace firesteel::llm {

class Network;
class Scheduler;
struct Sequence;

// docs/llm.md says what each means. 0 stands for a default.
struct EngineOptions {
  int threads = 0;
  int context_length = 0;
  int cache_tokens = 0;
  int max_sequences = 16;
  int max_waiting = 256;
  int step_tokens = 256;
  bool prefix_cache = true;
  int speculate = 0;
  std::string draft;
};

class QueueFull : public Error {
 public:
  explicit QueueFull(const std::string& message) : Error(ErrorKind::Runtime, message) {}
};

using NamedNumbers = std::vector<std::pair<const char*, std::int64_t>>;

class Engine {
 public:
  static std::shared_ptr<Engine> open(const std::string& folder, EngineOptions options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  bool is_causal() const { return manifest_.is_causal; }
  int context_length() const { return options_.context_length; }
  int vocabulary_size() const { return manifest_.vocabulary_size; }
  int embedding_size() const { return embedding_size_; }
  int threads() const { return options_.threads; }

  // Returns at once.
  std::shared_ptr<Request> submit(std::vector<std::int32_t> prompt, RequestOptions options);
  // Runs on the caller's thread. Calls take turns.
  std::vector<float> embed(std::span<const std::int32_t> tokens);
  // Throws if `embed` or `submit` would not take them. `name` is the caller's for them.
  void check_tokens(std::span<const std::int32_t> tokens, std::string_view name) const;

  // For an event loop. From the first call on, the descriptor is readable while requests have had
  // news that `take_ready` has not reported.
  int watch();
  std::vector<std::int64_t> take_ready();

  NamedNumbers statistics() const;
  // Cancels all requests, and waits for the thread.
  void close();
  // Throws in a forked child, which has neither the thread nor the locks.
  void require_own() const;

 private:
  Engine(const std::string& folder, EngineOptions options);
  ~Engine();

  bool is_inherited() const;
  void start_scheduler(std::unique_ptr<Network> model);
  void serve();

  EngineOptions options_;
  Manifest manifest_;
  int process_;
  int embedding_size_ = 0;
  std::int64_t weight_bytes_ = 0;

  std::mutex embedding_mutex_;
  std::unique_ptr<Network> embedder_;
  std::unique_ptr<Scheduler> scheduler_;  // Only the thread uses it.

  mutable std::mutex mutex_;  // For what follows.
  std::condition_variable has_work_;
  std::vector<std::unique_ptr<Sequence>> arrivals_;
  std::int64_t requests_ = 0;
  std::set<const Request*> unfinished_;
  Statistics statistics_;
  int descriptor_ = -1;
  std::set<std::int64_t> ready_;
  bool is_closed_ = false;

  std::once_flag joined_;
  std::thread thread_;
};

}  // namespace firesteel::llm
