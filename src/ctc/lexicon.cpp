#include "ctc/lexicon.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

namespace firesteel::ctc {

// In the sorted entries, those that share a prefix are a range. Each level splits the last one's.
Lexicon::Lexicon(std::vector<LexiconEntry> entries, const NgramModel* model)
    : entries_(std::move(entries)) {
  const auto identity = [](const LexiconEntry& own) { return std::tie(own.spelling, own.word); };
  std::ranges::sort(entries_, {}, identity);
  entries_.erase(std::ranges::unique(entries_, {}, identity).begin(), entries_.end());

  nodes_.push_back({.entry_end = static_cast<int>(entries_.size())});
  std::vector<std::size_t> depths = {0};
  for (std::size_t id = 0; id < nodes_.size(); ++id) {
    Node node = nodes_[id];
    const std::size_t depth = depths[id];
    node.first_child = static_cast<int>(nodes_.size());
    node.outlook = model != nullptr ? std::numeric_limits<float>::lowest() : 0;
    for (int i = node.first_entry; i < node.entry_end; ++i) {
      const LexiconEntry& entry = entries_[i];
      if (model != nullptr) {
        node.outlook =
            std::max(node.outlook, -std::abs(model->unigrams.at(entry.in_model).probability));
      }
      if (entry.spelling.size() == depth) {
        ++node.word_count;
        continue;
      }
      if (node.child_count == 0 || nodes_.back().symbol != entry.spelling[depth]) {
        nodes_.push_back({.symbol = entry.spelling[depth], .first_entry = i});
        depths.push_back(depth + 1);
        ++node.child_count;
      }
      nodes_.back().entry_end = i + 1;
    }
    nodes_[id] = node;
  }
  nodes_[kRoot].outlook = 0;
}

int Lexicon::follow(int node, std::span<const std::int32_t> symbols) const {
  for (const std::int32_t symbol : symbols) {
    if (node == kNowhere) break;
    const auto children =
        std::span(nodes_).subspan(nodes_[node].first_child, nodes_[node].child_count);
    const auto child = std::ranges::lower_bound(children, symbol, {}, &Node::symbol);
    const bool is_there = child != children.end() && child->symbol == symbol;
    node = is_there ? static_cast<int>(&*child - nodes_.data()) : kNowhere;
  }
  return node;
}

std::span<const LexiconEntry> Lexicon::words_at(int node) const {
  if (node == kNowhere) return {};
  return std::span(entries_).subspan(nodes_[node].first_entry, nodes_[node].word_count);
}

}  // namespace firesteel::ctc
