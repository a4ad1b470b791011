#include "llm/sequence.h"

#include <algorithm>
#include <utility>

namespace firesteel::llm {
namespace {

// One equal token says too little, and more than the longest match says no more.
constexpr int kShortestMatch = 2;
constexpr int kLongestMatch = 8;

}  // namespace

Sequence::Sequence(RequestOptions asked, std::vector<std::int32_t> prompt)
    : options(std::move(asked)),
      tokens(std::move(prompt)),
      prompt_length(static_cast<int>(tokens.size())) {
  if (!options.sampling.has_penalties()) return;
  for (const std::int32_t token : tokens) counts.emplace(token, 0);
}

Token Sequence::describe(std::int32_t token, std::span<const float> logits) const {
  const float total = log_sum_exp(logits);
  Token described{token, logits[token] - total,
                  top_candidates(logits, options.logprobs.value_or(0))};
  for (Candidate& candidate : described.top_logprobs) candidate.value -= total;
  return described;
}

void Sequence::add_token(std::span<const float> logits, Sampler& sampler) {
  const std::int32_t token =
      sampler.sample(logits, options.sampling, counts, known() - prompt_length);
  news.tokens.push_back(options.logprobs ? describe(token, logits) : Token{token});
  tokens.push_back(token);
  if (options.sampling.has_penalties()) ++counts[token];
  if (std::ranges::binary_search(options.stop_tokens, token)) news.finish = Finish::Stop;
}

int Sequence::advance(int limit, std::span<const float> logits, int vocabulary_size,
                      Sampler& sampler) {
  const std::vector<std::int32_t> guessed(tokens.begin() + known(), tokens.end());
  tokens.resize(known());
  guesses = 0;
  const auto row = [&](int position) {
    const std::size_t size = vocabulary_size;
    return logits.last((limit - position) * size).first(size);
  };
  for (; is_scoring() && scored < limit; ++scored) {
    news.prompt.push_back(describe(tokens[scored + 1], row(scored)));
  }
  computed = std::min(limit, known());
  if (computed < known()) return 0;

  std::size_t accepted = 0;
  while (tokens_left() > 0 && news.finish == Finish::None) {
    add_token(row(computed - 1), sampler);
    if (accepted == guessed.size() || guessed[accepted] != tokens.back()) break;
    ++accepted;
    ++computed;
  }
  if (news.finish == Finish::None && tokens_left() == 0) news.finish = Finish::Length;
  if (!guessed.empty()) {
    const auto count = static_cast<int>(guessed.size());
    guess_limit = accepted == guessed.size() ? count + 2 : std::max(count - 1, 1);
  }
  drafted = std::min(drafted, computed);
  return static_cast<int>(accepted);
}

std::vector<std::int32_t> look_up_continuation(std::span<const std::int32_t> tokens, int count) {
  const auto size = static_cast<int>(tokens.size());
  int longest = kShortestMatch - 1;
  int source = size;
  for (int end = size - 1; end > longest && longest < kLongestMatch; --end) {
    int length = 0;
    while (length < std::min(end, kLongestMatch) &&
           tokens[end - 1 - length] == tokens[size - 1 - length]) {
      ++length;
    }
    if (length <= longest) continue;
    longest = length;
    source = end;
  }
  // A continuation that runs into the end repeats itself.
  std::vector<std::int32_t> continuation;
  for (int i = 0; i < count && source < size; ++i) {
    continuation.push_back(tokens[source + (i % (size - source))]);
  }
  return continuation;
}

}  // namespace firesteel::llm
