// A request as the engine's thread has it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "llm/pages.h"
#include "llm/request.h"

namespace firesteel::llm {

struct Sequence {
  // The options have the number of new tokens, and all stop tokens in rising order.
  Sequence(RequestOptions asked, std::vector<std::int32_t> prompt);

  std::shared_ptr<Request> request;
  RequestOptions options;
  std::vector<std::int32_t> tokens;  // The prompt's, the generated ones, and then any guesses.
  int prompt_length;
  int guesses = 0;
  int guess_limit = 2;  // It follows how many have been right.
  int scored = 0;       // How many of the prompt's tokens have had their successor's logprob.
  TokenCounts counts;   // Only if it has penalties.
  Update news;          // Not yet delivered.
  bool has_started = false;

  PageTable table;
  int computed = 0;  // How many tokens the pages hold.
  int drafted = 0;   // Likewise for the draft model, whose pages have the same numbers.

  int known() const { return static_cast<int>(tokens.size()) - guesses; }
  int tokens_left() const { return *options.max_new_tokens - (known() - prompt_length); }
  bool is_decoding() const { return computed + 1 == known(); }
  bool is_scoring() const { return options.prompt_logprobs && scored + 1 < prompt_length; }
  std::span<const std::int32_t> span(int first, int limit) const {
    return std::span(tokens).subspan(first, limit - first);
  }

  // A step has computed the tokens up to `limit`, and has given `logits` for the last ones, row
  // after row. A guess is kept if it is the token that is sampled in its place, so guesses never
  // change the text. Gives how many were.
  int advance(int limit, std::span<const float> logits, int vocabulary_size, Sampler& sampler);

 private:
  Token describe(std::int32_t token, std::span<const float> logits) const;
  void add_token(std::span<const float> logits, Sampler& sampler);
};

// The tokens that followed when the end of `tokens` was last seen in them, up to `count`.
std::vector<std::int32_t> look_up_continuation(std::span<const std::int32_t> tokens, int count);

}  // namespace firesteel::llm
