// The file is a header, a hash table of the words, the unigrams, a table for each higher order and
// then the words' text, each ended by a zero. All numbers are little-endian.
#include <algorithm>

#include "ctc/model_files.h"
#include "support/message.h"

namespace firesteel::ctc {
namespace {

using io::refuse;

constexpr std::string_view kMagic = "mmap lm http://kheafield.com/code ";
constexpr std::string_view kVersion = "format version 5\n";
constexpr std::string_view kWayOut =
    ". Give the ARPA file that it was built from, or build it again with "
    "`build_binary probing model.arpa model.bin`";
constexpr std::array kKinds = {
    "probing",        "probing with rest costs", "trie",
    "quantised trie", "compressed trie",         "quantised and compressed trie"};

// Places in the header.
constexpr std::uint64_t kTestOfOne = 80;
constexpr std::uint64_t kOrder = 88;
constexpr std::uint64_t kSlotsForAnEntry = 92;
constexpr std::uint64_t kKind = 96;
constexpr std::uint64_t kHasWords = 100;
constexpr std::uint64_t kCounts = 108;

constexpr std::uint64_t kBytesOfWordSlot = 12;

void check_header(const io::Source& file) {
  const std::string_view version = file.bytes().substr(kMagic.size());
  if (version.starts_with("incomplete")) refuse("KenLM did not finish building it", kWayOut);
  if (!version.starts_with(kVersion) || file.read<std::uint64_t>(kTestOfOne, "the header") != 1) {
    refuse("it is a KenLM binary of another version than 5, or from another kind of machine",
           kWayOut);
  }
  const auto kind = file.read<std::uint32_t>(kKind, "the header");
  if (kind != 0) {
    refuse("it is a KenLM binary of the kind '", kind < kKinds.size() ? kKinds.at(kind) : "unknown",
           "', and only 'probing' is read", kWayOut);
  }
  if (file.read<std::uint8_t>(kHasWords, "the header") == 0) {
    refuse("it is a KenLM binary that was built without its words", kWayOut);
  }
}

void read_words(NgramModel& model, std::string_view text, std::size_t count) {
  for (std::size_t end = 0; model.words.size() < count; text.remove_prefix(end + 1)) {
    end = text.find('\0');
    if (end == std::string_view::npos) refuse("it is cut short: the last words are missing");
    model.words.emplace_back(text.substr(0, end));
    model.ids.emplace(model.words.back(), model.words.size() - 1);
  }
  if (count == 0 || model.words[0] != "<unk>") refuse("it is corrupt: the words are out of place");
}

}  // namespace

bool is_kenlm_binary(std::string_view bytes) { return bytes.starts_with(kMagic); }

NgramModel map_kenlm_binary(const io::Source& file) {
  check_header(file);
  const int order = file.read<std::uint8_t>(kOrder, "the header");
  const auto multiplier = file.read<float>(kSlotsForAnEntry, "the header");
  if (order < 2 || order > kMostOrder) refuse("its order is ", order, ", not 2 to ", kMostOrder);
  const auto count_of = [&](int own_order) {
    const auto count = file.read<std::uint64_t>(kCounts + (8 * (own_order - 1)), "the header");
    if (!(multiplier >= 1) || static_cast<double>(count) * multiplier > file.bytes().size()) {
      refuse("it is cut short or corrupt: it has no room for its ", own_order, "-grams");
    }
    return count;
  };
  const auto slots_for = [&](std::uint64_t count) {
    return std::max(count + 1, static_cast<std::uint64_t>(multiplier * static_cast<float>(count)));
  };
  std::uint64_t position = (kCounts + (8 * order) + 7) / 8 * 8;
  const auto take = [&](std::uint64_t bytes, std::string_view what) {
    position += bytes;
    return file.part(position - bytes, bytes, what);
  };

  NgramModel model;
  model.file = file;
  const auto word_count = take(8, "the vocabulary").read<std::uint32_t>(4, "the vocabulary");
  take(slots_for(count_of(1)) * kBytesOfWordSlot, "the vocabulary");
  const io::Source unigrams = take((count_of(1) + 1) * sizeof(Weights), "the 1-grams");
  for (std::uint64_t word = 0; word < word_count; ++word) {
    model.unigrams.push_back(unigrams.read<Weights>(word * sizeof(Weights), "a 1-gram"));
  }
  for (int own_order = 2; own_order <= order; ++own_order) {
    NgramTable& table = model.tables.emplace_back();
    table = {nullptr, slots_for(count_of(own_order)), own_order < order};
    table.slots = take(table.slot_count * table.slot_bytes(), "a table").bytes().data();
  }
  read_words(model, file.bytes().substr(position), word_count);
  return model;
}

}  // namespace firesteel::ctc
