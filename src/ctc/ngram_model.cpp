#include "ctc/ngram_model.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ctc/model_files.h"
#include "support/message.h"

namespace firesteel::ctc {

const char* NgramTable::slot_for(std::uint64_t key) const {
  std::uint64_t position = key % slot_count;
  for (std::uint64_t tried = 0; tried < slot_count; ++tried) {
    const char* const slot = slots + (position * slot_bytes());
    std::uint64_t held = 0;
    std::memcpy(&held, slot, sizeof held);
    if (held == key || held == 0) return slot;
    if (++position == slot_count) position = 0;
  }
  return nullptr;
}

std::optional<Weights> NgramTable::find(std::uint64_t key) const {
  const char* const slot = slot_for(key);
  if (slot == nullptr || key == 0 || std::memcmp(slot, &key, sizeof key) != 0) return std::nullopt;
  std::array<float, 2> numbers = {};
  std::memcpy(numbers.data(), slot + sizeof key, slot_bytes() - sizeof key);
  return Weights{numbers[0], numbers[1]};
}

WordId NgramModel::id_of(const std::string& word) const {
  const auto found = ids.find(word);
  return found == ids.end() ? kUnknownWord : found->second;
}

Context NgramModel::start_of_sentence() const {
  return {{id_of("<s>")}, order() > 1 && ids.contains("<s>") ? 1 : 0};
}

// The longest n-gram that is there, times the back-off of each longer context. A pruned model may
// have an n-gram without its shorter ones, so a miss ends no search.
double NgramModel::advance(Context& context, WordId word) const {
  // KenLM keeps a flag in the sign of a probability.
  double score = -std::abs(unigrams[word].probability);
  std::uint64_t key = word;
  std::uint64_t context_key = 0;
  for (int i = 0; i < context.length; ++i) {
    const WordId earlier = context.words.at(i);
    key = extend_key(key, earlier);
    context_key = i == 0 ? earlier : extend_key(context_key, earlier);
    if (const std::optional<Weights> found = tables[i].find(key)) {
      score = -std::abs(found->probability);
    } else {
      score += (i == 0 ? unigrams[earlier] : tables[i - 1].find(context_key).value_or(Weights{}))
                   .backoff;
    }
  }
  std::shift_right(context.words.begin(), context.words.end(), 1);
  context.words[0] = word;
  context.length = std::min(context.length + 1, order() - 1);
  return score;
}

NgramModel load_ngram_model(const std::string& path) {
  return io::about_file(path, [&] {
    const io::Source file = io::Source::open(path);
    return is_kenlm_binary(file.bytes()) ? map_kenlm_binary(file) : read_arpa(file.bytes());
  });
}

}  // namespace firesteel::ctc
