// \data\                 Lines before this are remarks.
// ngram 1=3              How many there are of each order.
//
// \1-grams:
// -0.7  fire  -0.3       log10 of the probability, the words, and perhaps log10 of the back-off.
//
// \end\ (the last line)
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

#include "ctc/model_files.h"
#include "formats/file_kind.h"
#include "support/message.h"

namespace firesteel::ctc {
namespace {

// For a model that has no <unk>, as in KenLM.
constexpr float kUnlistedUnknown = -100;
// The format's own stand-in for log(0).
constexpr float kNever = -99;
// Estimators round a probability of 1 to a little more.
constexpr float kMostLogProbability = 1e-3F;
constexpr std::size_t kLongestQuote = 80;

bool is_space(char letter) { return letter == ' ' || letter == '\t' || letter == '\r'; }

[[noreturn]] void refuse_other_format(std::string_view bytes) {
  using enum io::FileKind::Family;
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    io::refuse("it is UTF-16 text. Save it as UTF-8");
  }
  if (bytes.starts_with("Trie Language Model")) {
    io::refuse(
        "it is a binary model of CMU Sphinx. Convert it with `sphinx_lm_convert -ofmt arpa`");
  }
  const io::FileKind kind = io::identify_file(bytes);
  io::refuse("it is ", kind.name, ", not a KenLM binary or an ARPA model with a line \\data\\",
             kind.family == Packed || kind.family == Zip ? ". Unpack it first"
             : kind.family == LfsPointer                 ? ". Run `git lfs pull`"
                                                         : "");
}

class ArpaReader {
 public:
  explicit ArpaReader(std::string_view bytes) : bytes_(bytes), rest_(bytes) {
    if (rest_.starts_with("\xef\xbb\xbf")) rest_.remove_prefix(3);
  }

  NgramModel read() && {
    while (!is_line("\\data\\")) {
      if (!next_line() || line_.find('\0') != std::string_view::npos) refuse_other_format(bytes_);
    }
    const std::vector<std::uint64_t> counts = read_counts();
    model_.words = {"<unk>"};
    model_.unigrams = {{kUnlistedUnknown}};
    for (int order = 1; order <= std::ssize(counts); ++order) {
      const std::string title = io::concatenate("\\", order, "-grams:");
      if (!is_line(title)) refuse("expected ", title);
      if (order > 1) add_table(counts[order - 1], order < std::ssize(counts));
      read_section(order, counts[order - 1]);
    }
    if (!is_line("\\end\\")) refuse("expected \\end\\");
    if (next_line() && is_line("\\data\\")) refuse("a second model starts here");
    return std::move(model_);
  }

 private:
  template <typename... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    std::string quote(line_.substr(0, kLongestQuote));
    // It may be cut within a character, or be no UTF-8 at all.
    std::ranges::replace_if(quote, [](char own) { return own < ' ' || own > '~'; }, ' ');
    io::refuse("line ", line_number_, " (", quote, "): ", parts...);
  }

  // Skips blank lines, and splits the next one into fields.
  bool next_line() {
    for (fields_.clear(); fields_.empty() && !rest_.empty(); ++line_number_) {
      line_ = rest_.substr(0, rest_.find('\n'));
      rest_.remove_prefix(std::min(line_.size() + 1, rest_.size()));
      for (const auto* end = line_.begin(); fields_.size() <= kMostOrder + 2;) {
        const auto* const start = std::find_if_not(end, line_.end(), is_space);
        if (start == line_.end()) break;
        end = std::find_if(start, line_.end(), is_space);
        fields_.emplace_back(start, end);
      }
    }
    return !fields_.empty();
  }

  void require_line() {
    if (!next_line()) io::refuse("it is cut short: there is no \\end\\ after line ", line_number_);
  }

  bool is_line(std::string_view word) const { return fields_.size() == 1 && fields_[0] == word; }

  template <typename Number>
  Number number_in(std::string_view field) const {
    Number number{};
    if (field.starts_with('+')) field.remove_prefix(1);
    const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), number);
    if (error != std::errc() || end != field.data() + field.size()) {
      refuse("a number is wrong or missing. The form is: -0.5, the words, perhaps a back-off");
    }
    return number;
  }

  float weight_in(std::string_view field) const {
    const auto weight = number_in<double>(field);
    if (!(weight < -kNever)) refuse("a weight must be a logarithm to base 10");
    return static_cast<float>(weight < -0x1p100 ? kNever : weight);
  }

  std::vector<std::uint64_t> read_counts() {
    std::vector<std::uint64_t> counts;
    for (require_line(); fields_[0] == "ngram"; require_line()) {
      std::string equation;
      for (std::size_t i = 1; i < fields_.size(); ++i) equation += fields_[i];
      const std::string start = io::concatenate(counts.size() + 1, "=");
      if (!equation.starts_with(start)) refuse("expected ngram ", start, "COUNT");
      if (counts.size() == kMostOrder) refuse("the order may be at most ", kMostOrder);
      counts.push_back(number_in<std::uint64_t>(std::string_view(equation).substr(start.size())));
      if (counts.back() > rest_.size() / 4) refuse("the file is too short for so many");
    }
    if (counts.empty()) refuse("expected ngram 1=COUNT");
    return counts;
  }

  void add_table(std::uint64_t count, bool has_backoffs) {
    NgramTable table{nullptr, count + (count / 2) + 1, has_backoffs};
    table.slots = model_.own_slots.emplace_back(table.slot_count * table.slot_bytes()).data();
    model_.tables.push_back(table);
  }

  void read_section(int order, std::uint64_t count) {
    std::uint64_t seen = 0;
    for (require_line(); !fields_[0].starts_with('\\'); require_line()) {
      if (++seen > count) refuse("the header promises only ", count, " ", order, "-grams");
      const auto extra = std::ssize(fields_) - order;
      if (extra != 1 && extra != 2) {
        refuse("a ", order, "-gram is a number, its words and perhaps one more number");
      }
      Weights weights{weight_in(fields_[0]), extra == 2 ? weight_in(fields_.back()) : 0};
      if (weights.probability > kMostLogProbability) refuse("a log probability cannot be positive");
      weights.probability = std::min(weights.probability, 0.0F);
      order == 1 ? add_word(weights) : add_ngram(order, weights);
    }
    if (seen < count) refuse("the header promises ", count, " ", order, "-grams, not ", seen);
  }

  // Some toolkits write it in capitals.
  std::string word_in(int field) const {
    return std::string(fields_[field] == "<UNK>" ? "<unk>" : fields_[field]);
  }

  void add_word(Weights weights) {
    const std::string word = word_in(1);
    const bool is_unknown = word == "<unk>";
    const auto id = static_cast<WordId>(is_unknown ? kUnknownWord : model_.words.size());
    if (!model_.ids.emplace(word, id).second && !is_unknown) refuse("the word is listed twice");
    if (is_unknown) {
      model_.unigrams[kUnknownWord] = weights;
    } else {
      model_.words.push_back(word);
      model_.unigrams.push_back(weights);
    }
  }

  void add_ngram(int order, Weights weights) {
    std::uint64_t key = 0;
    for (int field = order; field >= 1; --field) {
      const std::string word = word_in(field);
      const WordId id = model_.id_of(word);
      if (id == kUnknownWord && word != "<unk>")
        refuse("word ", field, " is not among the 1-grams");
      key = field == order ? id : extend_key(key, id);
    }
    const NgramTable& table = model_.tables.back();
    char* const slot = model_.own_slots.back().data() + (table.slot_for(key) - table.slots);
    if (key != 0 && std::memcmp(slot, &key, sizeof key) == 0) refuse("it is listed twice");
    std::memcpy(slot, &key, sizeof key);
    std::memcpy(slot + sizeof key, &weights, table.slot_bytes() - sizeof key);
  }

  std::string_view bytes_;
  std::string_view rest_;
  std::string_view line_;
  std::vector<std::string_view> fields_;
  std::int64_t line_number_ = 0;
  NgramModel model_;
};

}  // namespace

NgramModel read_arpa(std::string_view bytes) { return ArpaReader(bytes).read(); }

}  // namespace firesteel::ctc
