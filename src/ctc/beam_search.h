// CTC prefix beam search. A hypothesis is a transcript, and its probability is the sum over all
// its alignments that the beam has kept. Separators that change no word make no other transcript.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "ctc/lexicon.h"
#include "ctc/ngram_model.h"

namespace firesteel::ctc {

struct Token {
  Spelling spelling;
  bool starts_word = false;

  bool is_separator() const { return starts_word && spelling.empty(); }
};

// Scores are natural logarithms.
struct Settings {
  std::int64_t beam_width = 0;
  double beam_threshold = 0;  // How far below the best a hypothesis may fall.
  double model_weight = 0;    // Not negative.
  double word_score = 0;
  double unknown_score = 0;  // For each token of a word that the lexicon lacks.
  bool allows_unknown_words = true;
};

// Any number of searches may share one.
struct Decoder {
  std::vector<Token> tokens;
  int blank;
  Lexicon lexicon;
  std::shared_ptr<const NgramModel> model;  // May be null.
  Settings settings;
};

struct Hypothesis {
  std::vector<int> tokens;
  std::vector<std::int64_t> frames;  // Where each token starts.
  std::vector<int> words;            // As the lexicon numbers them, or -1.
  double score = 0;
  double acoustic_score = 0;
  double model_score = 0;  // Without its weight.
};

class BeamSearch {
 public:
  // The decoder must outlive the search.
  explicit BeamSearch(const Decoder& decoder);

  // Takes whole frames of logits or log probabilities, none NaN and each with a finite maximum.
  void feed(std::span<const float> frames);
  // Up to `count`, the best first, as if the frames ended here. The search may go on.
  std::vector<Hypothesis> best(std::size_t count) const;

 private:
  // One token of a transcript.
  struct Link {
    std::int64_t earlier;  // In `links_`, or -1.
    std::int64_t frame;
    int token;
    int ended_word;  // Before this token, or kNoWord.
  };

  struct Prefix {
    std::uint64_t hash = 0;  // Stands for the transcript.
    Link last;
    std::int64_t link = -1;  // Where `last` is kept, once the prefix has made the beam.
    double ends_in_blank;
    double ends_in_token;

    int node = Lexicon::kRoot;  // Of the word at hand.
    int word_length = 0;        // In tokens.
    Context context;
    double model_log10 = 0;
    double word_scores = 0;
    double score = 0;  // For the ranking.

    double acoustic_score() const;
  };

  void take_frame(std::span<const float> logits);
  void extend(const Prefix& prefix, int token, double log_probability);
  void offer(Prefix prefix);
  void keep_best();
  // Calls `visit` with the prefix for each word that its last tokens may spell.
  template <typename Visit>
  void end_word(const Prefix& prefix, const Visit& visit) const;
  bool can_end(const Prefix& prefix) const;
  double language_score(const Prefix& prefix) const;
  Hypothesis spell_out(const Prefix& ended) const;

  const Decoder& decoder_;
  std::int64_t frame_ = 0;
  std::vector<Link> links_;
  std::vector<Prefix> beam_;

  // Within a frame.
  std::vector<Prefix> offers_;
  std::unordered_map<std::uint64_t, std::size_t> offer_of_;
  double cutoff_ = 0;
};

}  // namespace firesteel::ctc
