#include "ctc/beam_search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "support/hash.h"

namespace firesteel::ctc {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();
constexpr int kNoToken = -1;
constexpr int kUnlistedWord = -1;
constexpr int kNoWord = -2;
// A frame tries as many tokens as the beam is wide, but a narrow beam still tries an alphabet.
constexpr std::int64_t kLeastTokensTried = 48;

double log_add(double a, double b) {
  const double larger = std::max(a, b);
  return std::min(a, b) == kNever ? larger : larger + std::log1p(std::exp(-std::abs(a - b)));
}

std::vector<double> log_softmax(std::span<const float> logits) {
  const double largest = *std::ranges::max_element(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  std::vector<double> logs(logits.begin(), logits.end());
  for (double& own : logs) own = (own - largest) - std::log(total);
  return logs;
}

}  // namespace

double BeamSearch::Prefix::acoustic_score() const { return log_add(ends_in_blank, ends_in_token); }

BeamSearch::BeamSearch(const Decoder& decoder) : decoder_(decoder) {
  beam_.push_back({.hash = mix(0, 0),
                   .last = {-1, 0, kNoToken, kNoWord},
                   .ends_in_blank = 0,
                   .ends_in_token = kNever,
                   .context = decoder.model ? decoder.model->start_of_sentence() : Context{}});
}

void BeamSearch::feed(std::span<const float> frames) {
  if (decoder_.model) decoder_.model->file.require_unchanged();
  for (const std::size_t width = decoder_.tokens.size(); !frames.empty(); ++frame_) {
    take_frame(frames.first(width));
    frames = frames.subspan(width);
  }
}

void BeamSearch::take_frame(std::span<const float> logits) {
  const std::vector<double> logs = log_softmax(logits);
  std::vector<int> tried(logs.size());
  std::iota(tried.begin(), tried.end(), 0);
  double of_separators = kNever;
  for (const int token : tried) {
    if (decoder_.tokens[token].is_separator()) of_separators = log_add(of_separators, logs[token]);
  }
  std::erase_if(tried, [&](int token) { return token == decoder_.blank || logs[token] == kNever; });
  const auto count =
      std::min(std::ssize(tried), std::max(decoder_.settings.beam_width, kLeastTokensTried));
  std::ranges::partial_sort(tried, tried.begin() + count, std::greater{},
                            [&](int token) { return logs[token]; });
  tried.resize(count);

  offers_.clear();
  offer_of_.clear();
  cutoff_ = kNever;
  const double of_blank = logs[decoder_.blank];
  for (Prefix same : beam_) {
    const bool is_between_words = same.word_length == 0;
    same.ends_in_blank =
        same.acoustic_score() + (is_between_words ? log_add(of_blank, of_separators) : of_blank);
    same.ends_in_token = is_between_words ? kNever : same.ends_in_token + logs[same.last.token];
    same.score = same.acoustic_score() + language_score(same);
    cutoff_ = std::max(cutoff_, same.score - decoder_.settings.beam_threshold);
    offer_of_.emplace(same.hash, offers_.size());
    offers_.push_back(same);
  }
  for (const Prefix& prefix : beam_) {
    for (const int token : tried) {
      // Within a word the language's part of the score can only fall.
      const bool is_hopeless = prefix.score + logs[token] < cutoff_;
      if (!is_hopeless || decoder_.tokens[token].starts_word) extend(prefix, token, logs[token]);
    }
  }
  keep_best();
}

void BeamSearch::extend(const Prefix& prefix, int token, double log_probability) {
  const Token& next = decoder_.tokens[token];
  if (next.is_separator() && prefix.word_length == 0) return;
  const double before = token == prefix.last.token ? prefix.ends_in_blank : prefix.acoustic_score();
  const auto append = [&](Prefix longer, int ended_word) {
    longer.last = {prefix.link, frame_, token, ended_word};
    longer.link = -1;
    longer.ends_in_blank = kNever;
    longer.ends_in_token = before + log_probability;
    if (!next.is_separator()) {
      longer.hash = mix(longer.hash, token);
      longer.node = decoder_.lexicon.follow(longer.node, next.spelling);
      ++longer.word_length;
    }
    if (longer.node != Lexicon::kNowhere || decoder_.settings.allows_unknown_words) offer(longer);
  };
  if (next.starts_word) {
    end_word(prefix, append);
  } else {
    append(prefix, kNoWord);
  }
}

template <typename Visit>
void BeamSearch::end_word(const Prefix& prefix, const Visit& visit) const {
  const auto end_as = [&](int word, WordId in_model) {
    Prefix ended = prefix;
    ended.hash = mix(prefix.hash, ~static_cast<std::uint64_t>(word + 1));
    ended.node = Lexicon::kRoot;
    ended.word_length = 0;
    ended.word_scores += decoder_.settings.word_score;
    if (word == kUnlistedWord) {
      ended.word_scores += decoder_.settings.unknown_score * prefix.word_length;
    }
    if (decoder_.model) ended.model_log10 += decoder_.model->advance(ended.context, in_model);
    visit(ended, word);
  };
  const std::span<const LexiconEntry> words = decoder_.lexicon.words_at(prefix.node);
  if (prefix.word_length == 0) {
    visit(prefix, kNoWord);
  } else if (words.empty() && decoder_.settings.allows_unknown_words) {
    end_as(kUnlistedWord, kUnknownWord);
  }
  for (const LexiconEntry& entry : words) end_as(entry.word, entry.in_model);
}

bool BeamSearch::can_end(const Prefix& prefix) const {
  return decoder_.settings.allows_unknown_words || prefix.word_length == 0 ||
         !decoder_.lexicon.words_at(prefix.node).empty();
}

// It counts the word at hand as the best that it may yet become. Otherwise a hypothesis would gain
// by putting off the end of a word.
double BeamSearch::language_score(const Prefix& prefix) const {
  double log10 = prefix.model_log10;
  double extra = prefix.word_scores;
  if (prefix.node != Lexicon::kNowhere) {
    log10 += decoder_.lexicon.outlook(prefix.node);
  } else {
    extra += decoder_.settings.unknown_score * prefix.word_length;
    if (decoder_.model) log10 -= std::abs(decoder_.model->unigrams[kUnknownWord].probability);
  }
  return extra + (decoder_.settings.model_weight * std::numbers::ln10 * log10);
}

void BeamSearch::offer(Prefix prefix) {
  prefix.score = prefix.ends_in_token + language_score(prefix);
  // With a closed lexicon, `keep_best` may need a poor one that can end.
  const bool is_spare = !decoder_.settings.allows_unknown_words && can_end(prefix);
  if (!(prefix.score > kNever) || (prefix.score < cutoff_ && !is_spare)) return;
  cutoff_ = std::max(cutoff_, prefix.score - decoder_.settings.beam_threshold);
  const auto [place, is_new] = offer_of_.try_emplace(prefix.hash, offers_.size());
  if (is_new) {
    offers_.push_back(prefix);
    return;
  }
  Prefix& known = offers_[place->second];
  if (prefix.score > known.score) {  // The likelier way here tells when the token starts.
    known.last = prefix.last;
    known.link = -1;
  }
  known.ends_in_token = log_add(known.ends_in_token, prefix.ends_in_token);
  known.score = log_add(known.score, prefix.score);
}

void BeamSearch::keep_best() {
  std::vector<const Prefix*> ranked;
  const Prefix* best_to_end = nullptr;
  for (const Prefix& own : offers_) {
    if (!(own.score > kNever)) continue;
    if (own.score >= cutoff_) ranked.push_back(&own);
    if (can_end(own) && (best_to_end == nullptr || own.score > best_to_end->score)) {
      best_to_end = &own;
    }
  }
  const auto count = std::min(std::ssize(ranked), decoder_.settings.beam_width);
  std::ranges::partial_sort(ranked, ranked.begin() + count, std::greater{}, &Prefix::score);
  ranked.resize(count);
  // So that there is an answer wherever the frames end.
  if (best_to_end != nullptr && std::ranges::count(ranked, best_to_end) == 0) {
    ranked.push_back(best_to_end);
  }
  beam_.clear();
  for (const Prefix* const own : ranked) {
    Prefix& kept = beam_.emplace_back(*own);
    if (kept.link >= 0 || kept.last.token == kNoToken) continue;
    kept.link = std::ssize(links_);
    links_.push_back(kept.last);
  }
}

std::vector<Hypothesis> BeamSearch::best(std::size_t count) const {
  if (decoder_.model) decoder_.model->file.require_unchanged();
  std::vector<Prefix> ends;
  std::unordered_map<std::uint64_t, std::size_t> end_of;
  for (const Prefix& prefix : beam_) {
    end_word(prefix, [&](Prefix ended, int word) {
      ended.last = {prefix.link, frame_, kNoToken, word};
      const auto [place, is_new] = end_of.try_emplace(ended.hash, ends.size());
      if (is_new) {
        ends.push_back(ended);
      } else {
        double& known = ends[place->second].ends_in_blank;
        known = log_add(known, ended.acoustic_score());
      }
    });
  }
  for (Prefix& ended : ends) {
    if (decoder_.model && decoder_.model->ids.contains("</s>")) {
      ended.model_log10 += decoder_.model->advance(ended.context, decoder_.model->id_of("</s>"));
    }
    ended.score = ended.acoustic_score() + language_score(ended);
  }
  std::ranges::sort(ends, std::greater{}, &Prefix::score);
  std::vector<Hypothesis> hypotheses(std::min(count, ends.size()));
  for (std::size_t i = 0; i < hypotheses.size(); ++i) hypotheses[i] = spell_out(ends[i]);
  return hypotheses;
}

Hypothesis BeamSearch::spell_out(const Prefix& ended) const {
  Hypothesis result{.score = ended.score,
                    .acoustic_score = ended.acoustic_score(),
                    .model_score = ended.model_log10 * std::numbers::ln10};
  for (const Link* link = &ended.last;; link = &links_[link->earlier]) {
    if (link->ended_word != kNoWord) result.words.push_back(link->ended_word);
    const bool is_trailing = link->token == kNoToken ||
                             (result.tokens.empty() && decoder_.tokens[link->token].is_separator());
    if (!is_trailing) {
      result.tokens.push_back(link->token);
      result.frames.push_back(link->frame);
    }
    if (link->earlier < 0) break;
  }
  std::ranges::reverse(result.tokens);
  std::ranges::reverse(result.frames);
  std::ranges::reverse(result.words);
  return result;
}

}  // namespace firesteel::ctc
