// Words by their spellings, as a trie.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ctc/ngram_model.h"

namespace firesteel::ctc {

// What words are spelled with: characters, or the numbers of tokens.
using Spelling = std::vector<std::int32_t>;

struct LexiconEntry {
  Spelling spelling;  // Not empty.
  int word;           // The caller's number for it. Entries may share either.
  WordId in_model = kUnknownWord;
};

class Lexicon {
 public:
  static constexpr int kRoot = 0;
  static constexpr int kNowhere = -1;

  // The model may be null.
  Lexicon(std::vector<LexiconEntry> entries, const NgramModel* model);

  // From kNowhere, every way leads there again.
  int follow(int node, std::span<const std::int32_t> symbols) const;
  std::span<const LexiconEntry> words_at(int node) const;
  // The best unigram's log10 among the words that start so, which stands in until one is whole.
  float outlook(int node) const { return nodes_[node].outlook; }

 private:
  struct Node {
    std::int32_t symbol = 0;
    // Its entries start with those that end here.
    int first_entry = 0;
    int entry_end = 0;
    int word_count = 0;
    int first_child = 0;  // They follow each other, in the order of their symbols.
    int child_count = 0;
    float outlook = 0;
  };

  std::vector<LexiconEntry> entries_;
  std::vector<Node> nodes_;
};

}  // namespace firesteel::ctc
