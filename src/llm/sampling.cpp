#include "llm/sampling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <random>

#include "routines/attention/float_lanes.h"
#include "support/hash.h"
#include "support/text.h"

namespace firesteel::llm {
namespace {

using Lanes = routines::attention::FloatLanes<16>;
using Floats = Lanes::Floats;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLargest = std::numeric_limits<float>::max();
// Logits are scanned in blocks, and most blocks need no second look.
constexpr std::size_t kBlock = 64;
// Below this, its reciprocal could overflow, and only the likeliest token has any weight.
constexpr float kLeastTemperature = 1e-20F;

// Calls `visit` with each block's place and its logits. The last is filled up with -infinity.
template <typename Visit>
void for_each_block(std::span<const float> logits, Visit visit) {
  std::array<float, kBlock> last;
  for (std::size_t first = 0; first < logits.size(); first += kBlock) {
    const bool is_whole = first + kBlock <= logits.size();
    if (!is_whole) {
      last.fill(-kInfinity);
      std::ranges::copy(logits.subspan(first), last.begin());
    }
    visit(first, is_whole ? &logits[first] : last.data());
  }
}

// NaN if there is one.
float largest_in(const float* block) {
  std::array<Floats, 2> peaks = {Lanes::splat(-kInfinity), Lanes::splat(-kInfinity)};
  Lanes::Integers has_nan{};
#pragma GCC unroll 16
  for (std::size_t i = 0; i < kBlock / Lanes::kCount; ++i) {
    const Floats x = Lanes::load(block + (i * Lanes::kCount));
    peaks[i % 2] = Lanes::max(peaks[i % 2], x);
    has_nan |= x != x;  // NOLINT(misc-redundant-expression)
  }
  if ((has_nan[0] | has_nan[1] | has_nan[2] | has_nan[3]) != 0) return std::nanf("");
  return Lanes::largest(Lanes::max(peaks[0], peaks[1]))[0];
}

// Sums exp((logit - peak) * scale). `weights`, if given, gets each term, in whole blocks.
double total_weight(std::span<const float> logits, float peak, float scale, float* weights) {
  double total = 0;
  for_each_block(logits, [&](std::size_t first, const float* block) {
    Floats sum{};
    for (std::size_t i = 0; i < kBlock; i += Lanes::kCount) {
      const Floats weight = Lanes::exp((Lanes::load(block + i) - peak) * scale);
      if (weights != nullptr) Lanes::store(weights + first + i, weight);
      sum += weight;
    }
    total += Lanes::total(sum)[0];
  });
  return total;
}

bool ranks_before(const Candidate& a, const Candidate& b) {
  return a.value > b.value || (a.value == b.value && a.token < b.token);
}

double mass_of(std::span<const Candidate> candidates) {
  double mass = 0;
  for (const Candidate& candidate : candidates) mass += candidate.value;
  return mass;
}

void adjust(std::span<float> logits, const Sampling& sampling, const TokenCounts& counts) {
  for (const auto& [token, bias] : sampling.logit_bias) logits[token] += bias;
  for (const auto& [token, count] : counts) {
    float logit = logits[token];
    logit = logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty;
    if (count > 0) {
      logit -= sampling.presence_penalty + (sampling.frequency_penalty * static_cast<float>(count));
    }
    logits[token] = std::min(logit, kLargest);
  }
}

// In [0, 1).
double uniform(std::uint64_t seed, std::uint64_t draw) {
  return static_cast<double>(mix(mix(mix(mix(0, seed), draw), 0), 0) >> 11) * 0x1p-53;
}

}  // namespace

std::uint64_t random_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>()(entropy);
}

void check_sampling(const Sampling& sampling, int vocabulary_size) {
  const auto require = [](bool holds, const char* name, float value, const char* range) {
    if (!holds) fail(ErrorKind::Invalid, "{} is {}, but must be {}", name, value, range);
  };
  const auto& [bias, repetition, presence, frequency, temperature, top_k, top_p, min_p, seed] =
      sampling;
  require(temperature >= 0 && temperature <= kLargest, "temperature", temperature,
          "finite and at least 0");
  require(top_k >= 0, "top_k", static_cast<float>(top_k), "at least 0");
  require(top_p >= 0 && top_p <= 1, "top_p", top_p, "from 0 to 1");
  require(min_p >= 0 && min_p <= 1, "min_p", min_p, "from 0 to 1");
  require(repetition > 0 && repetition <= kLargest, "repetition_penalty", repetition,
          "finite and above 0");
  require(std::abs(presence) <= 100, "presence_penalty", presence, "from -100 to 100");
  require(std::abs(frequency) <= 100, "frequency_penalty", frequency, "from -100 to 100");
  for (const auto& [token, value] : bias) {
    if (token < 0 || token >= vocabulary_size) {
      fail(ErrorKind::Invalid, "logit_bias has the token {}, but the model's are from 0 to {}",
           token, vocabulary_size - 1);
    }
    require(value <= kLargest, "a value of logit_bias", value, "a number below infinity");
  }
}

std::int32_t likeliest(std::span<const float> logits) {
  float peak = -kInfinity;
  std::size_t best = 0;
  for_each_block(logits, [&](std::size_t first, const float* block) {
    const float own = largest_in(block);
    if (std::isnan(own)) fail(ErrorKind::Runtime, "the model has given NaN as a logit");
    if (own <= peak) return;
    peak = own;
    best = first;
  });
  if (!std::isfinite(peak)) fail(ErrorKind::Runtime, "the largest logit is {}", peak);
  while (logits[best] != peak) ++best;
  return static_cast<std::int32_t>(best);
}

std::vector<Candidate> top_candidates(std::span<const float> logits, int count) {
  std::vector<Candidate> heap;  // With the least in front.
  if (count == 0) return heap;
  float floor = -kInfinity;
  for_each_block(logits, [&](std::size_t first, const float* block) {
    if (largest_in(block) <= floor) return;
    for (std::size_t i = 0; i < kBlock; ++i) {
      if (!(block[i] > floor)) continue;
      if (std::ssize(heap) == count) {
        std::ranges::pop_heap(heap, ranks_before);
        heap.pop_back();
      }
      heap.push_back({static_cast<std::int32_t>(first + i), block[i]});
      std::ranges::push_heap(heap, ranks_before);
      if (std::ssize(heap) == count) floor = heap.front().value;
    }
  });
  std::ranges::sort_heap(heap, ranks_before);
  return heap;
}

float log_sum_exp(std::span<const float> logits) {
  const float peak = logits[likeliest(logits)];
  return peak + static_cast<float>(std::log(total_weight(logits, peak, 1, nullptr)));
}

void Sampler::list_top(std::span<const float> logits, const Sampling& sampling) {
  const float peak = logits[likeliest(logits)];
  candidates_ = top_candidates(logits, sampling.top_k);
  for (Candidate& candidate : candidates_) {
    candidate.value = std::exp((candidate.value - peak) / sampling.temperature);
  }
  std::ranges::sort(candidates_, {}, &Candidate::token);
}

// Leaves out what top_p or min_p are sure to cut, and gives the weight of all tokens.
double Sampler::list_heavy(std::span<const float> logits, const Sampling& sampling) {
  weights_.resize((logits.size() + kBlock - 1) / kBlock * kBlock);
  const double total =
      total_weight(logits, logits[likeliest(logits)], 1 / sampling.temperature, weights_.data());
  // Lighter ones make up less than what top_p cuts, or than a float could tell from nothing.
  const double cut = std::max(1.0 - sampling.top_p, 0x1p-24) * total;
  const float floor = std::min(
      1.0F, std::max(static_cast<float>(cut / static_cast<double>(logits.size())), sampling.min_p));
  candidates_.clear();
  for_each_block(weights_, [&](std::size_t first, const float* block) {
    if (largest_in(block) < floor) return;
    std::size_t count = candidates_.size();
    candidates_.resize(count + kBlock);
    for (std::size_t i = 0; i < kBlock; ++i) {
      candidates_[count] = {static_cast<std::int32_t>(first + i), block[i]};
      count += block[i] >= floor ? 1 : 0;
    }
    candidates_.resize(count);
  });
  return total;
}

// Keeps the fewest heaviest ones that reach `mass`. Halving finds the last of them without a sort.
void Sampler::keep_nucleus(double mass) {
  ranked_ = candidates_;
  std::span<Candidate> open = ranked_;
  while (open.size() > 1) {
    const std::size_t half = open.size() / 2;
    std::ranges::nth_element(open, open.begin() + static_cast<std::ptrdiff_t>(half), ranks_before);
    const double heavier = mass_of(open.first(half));
    open = heavier >= mass ? open.first(half) : open.subspan(half);
    if (heavier < mass) mass -= heavier;
  }
  std::erase_if(candidates_, [&](const Candidate& own) { return ranks_before(open[0], own); });
}

std::int32_t Sampler::sample(std::span<const float> logits, const Sampling& sampling,
                             const TokenCounts& counts, std::uint64_t draw) {
  if (!sampling.logit_bias.empty() || !counts.empty()) {
    adjusted_.assign(logits.begin(), logits.end());
    adjust(adjusted_, sampling, counts);
    logits = adjusted_;
  }
  if (sampling.temperature < kLeastTemperature) return likeliest(logits);

  const bool has_top_k = sampling.top_k > 0 && sampling.top_k < std::ssize(logits);
  if (has_top_k) list_top(logits, sampling);
  const double total = has_top_k ? mass_of(candidates_) : list_heavy(logits, sampling);
  if (sampling.top_p < 1) keep_nucleus(sampling.top_p * total);
  std::erase_if(candidates_, [&](const Candidate& own) { return own.value < sampling.min_p; });

  double rest = uniform(sampling.seed, draw) * mass_of(candidates_);
  for (const auto& [token, weight] : candidates_) {
    rest -= weight;
    if (rest < 0) return token;
  }
  return likeliest(logits);  // Rounding has left a trace over.
}

}  // namespace firesteel::llm
