// From a row of logits to a token.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <unordered_map>
#include <vector>

namespace firesteel::llm {

constexpr int kMostTopLogprobs = 20;

// They apply in this order.
struct Sampling {
  std::map<std::int32_t, float> logit_bias;
  // Divides the positive logits of tokens seen, and multiplies the others.
  float repetition_penalty = 1;
  float presence_penalty = 0;   // Comes off those of generated tokens.
  float frequency_penalty = 0;  // Likewise, for each time.
  float temperature = 1;        // 0 takes the likeliest token.
  int top_k = 0;                // 0 for all.
  float top_p = 1;
  float min_p = 0;  // As a share of the likeliest token's probability.
  std::uint64_t seed = 0;

  bool has_penalties() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
  }
};

std::uint64_t random_seed();

// Throws an Error that names the option.
void check_sampling(const Sampling& sampling, int vocabulary_size);

// How often each token has been generated. Those that only the prompt has are there with 0.
using TokenCounts = std::unordered_map<std::int32_t, int>;

struct Candidate {
  std::int32_t token;
  float value;
};

// The first of them, if several are. Throws if there is a NaN, or no finite largest logit.
std::int32_t likeliest(std::span<const float> logits);
// The largest, in falling order.
std::vector<Candidate> top_candidates(std::span<const float> logits, int count);
// A logit less this is a log-probability.
float log_sum_exp(std::span<const float> logits);

// It only keeps memory from one call to the next.
class Sampler {
 public:
  // The random number depends only on the seed and on `draw`, which counts the sequence's tokens.
  std::int32_t sample(std::span<const float> logits, const Sampling& sampling,
                      const TokenCounts& counts, std::uint64_t draw);

 private:
  void list_top(std::span<const float> logits, const Sampling& sampling);
  double list_heavy(std::span<const float> logits, const Sampling& sampling);
  void keep_nucleus(double mass);

  std::vector<float> adjusted_;
  std::vector<float> weights_;
  std::vector<Candidate> candidates_;  // With weights, in the order of their tokens.
  std::vector<Candidate> ranked_;
};

}  // namespace firesteel::llm
