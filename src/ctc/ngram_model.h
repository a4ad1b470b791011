// A back-off language model over words, such as KenLM and SRILM estimate.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/source.h"

namespace firesteel::ctc {

using WordId = std::uint32_t;
inline constexpr WordId kUnknownWord = 0;
inline constexpr int kMostOrder = 10;

// Both are logarithms to base 10.
struct Weights {
  float probability = 0;
  float backoff = 0;
};

// The n-grams of one order, laid out as in KenLM's "probing" files: slots of a 64-bit key, a
// probability and, below the highest order, a back-off. The key of an empty slot is 0.
struct NgramTable {
  const char* slots = nullptr;
  std::uint64_t slot_count = 0;
  bool has_backoffs = true;

  std::size_t slot_bytes() const { return has_backoffs ? 16 : 12; }
  // The slot with this key, or else the empty one where it belongs. Null if the table is full.
  const char* slot_for(std::uint64_t key) const;
  std::optional<Weights> find(std::uint64_t key) const;
};

// An n-gram's key starts as its last word, and takes in the earlier ones from right to left.
constexpr std::uint64_t extend_key(std::uint64_t key, WordId earlier) {
  return (key * 8978948897894561157ULL) ^ ((earlier + std::uint64_t{1}) * 17894857484156487943ULL);
}

// The words so far that a model can still use, the latest first.
struct Context {
  std::array<WordId, kMostOrder - 1> words = {};
  int length = 0;
};

struct NgramModel {
  io::Source file;                           // Which the tables may lie in.
  std::vector<std::vector<char>> own_slots;  // Or in these.
  std::vector<std::string> words;
  std::unordered_map<std::string, WordId> ids;
  std::vector<Weights> unigrams;
  std::vector<NgramTable> tables;  // From order 2 on.

  NgramModel() = default;
  NgramModel(NgramModel&&) = default;
  NgramModel& operator=(NgramModel&&) = default;

  int order() const { return static_cast<int>(tables.size()) + 1; }
  WordId id_of(const std::string& word) const;
  Context start_of_sentence() const;
  // The log10 of the word's probability. The word then joins the context.
  double advance(Context& context, WordId word) const;
};

// Reads ARPA text, or maps a binary file of KenLM's default kind.
NgramModel load_ngram_model(const std::string& path);

}  // namespace firesteel::ctc
