// Continuous batching. A step is one run of the model: the next token of every sequence that
// decodes, with its guesses, and a chunk of the prompts that are due. Sequences start in their
// order of arrival. If pages run out, the youngest gives up its own, and computes them again later.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "llm/model/decoder.h"
#include "llm/sequence.h"
#include "llm/statistics.h"

namespace firesteel::llm {

struct Limits {
  int threads;
  int pages;
  int idle_pages;  // 0 turns the sharing of prefixes off.
  int sequences;
  int step_tokens;  // Of prompts.
  int guesses;      // For a sequence in a step.
};

// For one thread.
class Scheduler {
 public:
  struct Delivery {
    std::shared_ptr<Request> request;
    Update news;
  };

  // Without a draft model, guesses are looked up in the sequence itself.
  Scheduler(std::unique_ptr<Network> model, std::unique_ptr<Network> draft, const Limits& limits);

  void add(std::unique_ptr<Sequence> sequence) { waiting_.push_back(std::move(sequence)); }
  bool is_idle() const { return running_.empty() && waiting_.empty(); }
  void cancel_all();
  // A failure ends the sequences that it concerns, and the others go on.
  std::vector<Delivery> step();
  Statistics statistics() const;

 private:
  struct Work {
    Sequence* sequence;
    int limit;  // The tokens before it are computed, and then the guesses.
    int most_guesses = 0;
    bool is_prompt = false;
  };

  void plan_decoding();
  void plan_prompts();
  bool admit();
  void preempt_youngest();
  void guess_by_lookup();
  void guess_by_draft();
  void run_model();
  void collect(std::vector<Delivery>& deliveries);
  void publish(Sequence& sequence, int tokens);

  Limits limits_;
  Decoder model_;
  std::optional<Decoder> draft_;
  PagePool pool_;
  std::vector<Sampler> samplers_;  // One for each thread.
  std::deque<std::unique_ptr<Sequence>> waiting_;
  std::deque<std::unique_ptr<Sequence>> running_;  // The oldest is first.
  std::vector<Work> work_;
  Statistics counters_;
};

}  // namespace firesteel::llm
