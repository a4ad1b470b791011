#include "ir/loop/lineage.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "ir/loop/print.h"
#include "support/text.h"

namespace firesteel::loop {
namespace {

constexpr std::size_t kMostWordsInAName = 4;

void add_sorted(std::vector<int>& whole, const std::vector<int>& part) {
  for (const int source : part) {
    const auto place = std::ranges::lower_bound(whole, source);
    if (source != 0 && (place == whole.end() || *place != source)) whole.insert(place, source);
  }
}

// "relu" for "aten.relu_.default".
std::string word_for(std::string_view name) {
  name.remove_prefix(name.find('.') + 1);
  std::string word(name.substr(0, name.find('.')));
  std::erase_if(word, [](unsigned char letter) { return !std::isalnum(letter) && letter != '_'; });
  word.erase(word.find_last_not_of('_') + 1);
  return word.erase(0, word.find_first_not_of('_'));
}

std::string reason_for(const Kernel& reader, int buffer, const Program& program) {
  const std::vector<Refusal>& refusals = reader.lineage.refusals;
  const auto found = std::ranges::find(refusals, buffer, &Refusal::buffer);
  const std::string_view reason =
      found != refusals.end() ? found->reason
                              : "the reader is fused with what computes another of its operands";
  // That a product stores its operands goes without saying.
  const std::string_view stored = program.buffers[buffer].why_stored;
  if (stored.empty() || !std::holds_alternative<Nest>(reader.form)) return std::string(reason);
  return text("{}; and the value is not inlined there because {}", reason, stored);
}

}  // namespace

void add_lineage(Lineage& whole, const Lineage& part) {
  add_sorted(whole.operators, part.operators);
  add_sorted(whole.views, part.views);
  whole.refusals.insert(whole.refusals.end(), part.refusals.begin(), part.refusals.end());
}

SourceParts split_source(std::string_view source) {
  constexpr std::string_view kAt = " at ";
  const std::size_t at = source.find(kAt);
  if (at == std::string_view::npos) return {source, ""};
  return {source.substr(0, at), source.substr(at + kAt.size())};
}

std::string full_name_of(const Kernel& kernel, const Program& program) {
  std::string name = name_of(kernel);
  if (kernel.lineage.operators.empty() && !kernel.lineage.views.empty()) return name + "_copy";
  std::set<std::string> words = {""};
  for (const int source : kernel.lineage.operators) {
    const auto [word, is_new] = words.insert(word_for(split_source(program.sources[source]).name));
    if (!is_new) continue;
    if (words.size() - 1 > kMostWordsInAName) return name + "_etc";
    name += "_" + *word;
  }
  return name;
}

std::vector<std::vector<Boundary>> find_boundaries(const Program& program) {
  std::vector<std::vector<Boundary>> boundaries(program.kernels.size());
  const auto add = [&](int writer, Boundary boundary) {
    if (std::ranges::count(boundaries[writer], boundary.reader, &Boundary::reader) == 0) {
      boundaries[writer].push_back(std::move(boundary));
    }
  };
  // A buffer may be written in pieces, and again after it has been read.
  struct Contents {
    std::vector<int> writers;
    bool was_read = false;
  };
  std::vector<Contents> contents(program.buffers.size());
  for (int position = 0; position < std::ssize(program.kernels); ++position) {
    const Kernel& kernel = program.kernels[position];
    for (const TermRef& load : loads_in(kernel)) {
      for (const int writer : contents[load->id].writers) {
        add(writer, {position, reason_for(kernel, load->id, program)});
        contents[load->id].was_read = true;
      }
    }
    for_each_root(kernel, [&](const TermRef& root, bool is_place) {
      if (!is_place) return;
      if (contents[root->id].was_read) contents[root->id] = {};
      contents[root->id].writers.push_back(position);
      const Buffer::Kind kind = program.buffers[root->id].kind;
      if (kind == Buffer::Kind::Output) add(position, {-1, "its result is an output of the graph"});
      if (kind == Buffer::Kind::Input) add(position, {-1, "it writes to an input of the graph"});
    });
  }
  return boundaries;
}

std::string describe_fusion(const Program& program) {
  const std::vector<std::vector<Boundary>> boundaries = find_boundaries(program);
  std::string all;
  for (std::size_t position = 0; position < boundaries.size(); ++position) {
    const Kernel& kernel = program.kernels[position];
    all += text("kernel {}: {}\n", position, full_name_of(kernel, program));
    for (const int source : kernel.lineage.operators) {
      all += text("  holds {}\n", program.sources[source]);
    }
    for (const auto& [reader, reason] : boundaries[position]) {
      all += text("  stops{}: {}\n", reader < 0 ? "" : text(" before kernel {}", reader), reason);
    }
  }
  return all;
}

}  // namespace firesteel::loop
