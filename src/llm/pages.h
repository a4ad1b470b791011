// Which pages of the cache are whose. A full page is published under its tokens and all before
// them, so that sequences with the same start share it. It outlasts them, until its room is needed.
#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "support/paged_step.h"

namespace firesteel::llm {

constexpr int pages_for(std::int64_t tokens) {
  return static_cast<int>((tokens + paged::kPageTokens - 1) / paged::kPageTokens);
}

// A sequence's.
struct PageTable {
  std::vector<std::int32_t> pages;
  int published = 0;          // So many of the first ones, or their equals, can be found.
  std::uint64_t lineage = 0;  // Names the tokens of those.
};

class PagePool {
 public:
  // Once `most_idle` pages are kept only for their prefixes, those are taken before any that has
  // never been used, so memory stops growing.
  PagePool(int count, int most_idle) : count_(count), most_idle_(most_idle) {}

  int count() const { return count_; }
  int idle() const { return static_cast<int>(idle_.size()); }
  int used() const { return static_cast<int>(pages_.size() - free_.size()) - idle(); }
  int available() const { return count_ - used(); }

  // Gives an empty table the published pages that `tokens` start with, and says how many tokens
  // they hold.
  int find_prefix(PageTable& table, std::span<const std::int32_t> tokens);
  // Makes room for so many tokens in all. If that cannot be done, it changes nothing.
  bool grow(PageTable& table, int tokens);
  // The table's pages hold `tokens`, and the full ones will not be written again.
  void publish(PageTable& table, std::span<const std::int32_t> tokens);
  void release(PageTable& table);
  // Nothing that is published so far will be found.
  void forget_prefixes();

 private:
  // The lineage of the page before, and the page's own tokens. No hash stands in for them.
  using Key = std::pair<std::uint64_t, std::array<std::int32_t, paged::kPageTokens>>;
  using Index = std::map<Key, std::int32_t>;

  struct Page {
    int holders = 0;
    std::uint64_t lineage = 0;
    std::optional<Index::iterator> entry;
    std::list<std::int32_t>::iterator place_among_idle;
  };

  static Key next_key(const PageTable& table, std::span<const std::int32_t> tokens);
  std::int32_t take();

  int count_;
  int most_idle_;
  std::vector<Page> pages_;  // Those that have been used.
  std::vector<std::int32_t> free_;
  std::list<std::int32_t> idle_;  // The first has been so for longest.
  Index index_;
  std::uint64_t last_lineage_ = 0;
};

}  // namespace firesteel::llm
