#include "llm/pages.h"

#include <algorithm>
#include <utility>

namespace firesteel::llm {
namespace {

bool fill_next_page(const PageTable& table, std::span<const std::int32_t> tokens) {
  return (table.published + 1) * paged::kPageTokens <= std::ssize(tokens);
}

}  // namespace

PagePool::Key PagePool::next_key(const PageTable& table, std::span<const std::int32_t> tokens) {
  Key key{table.lineage, {}};
  std::copy_n(&tokens[table.published * paged::kPageTokens], key.second.size(), key.second.begin());
  return key;
}

int PagePool::find_prefix(PageTable& table, std::span<const std::int32_t> tokens) {
  for (; fill_next_page(table, tokens); ++table.published) {
    const auto found = index_.find(next_key(table, tokens));
    if (found == index_.end()) break;
    table.pages.push_back(found->second);
    Page& page = pages_[found->second];
    if (page.holders++ == 0) idle_.erase(page.place_among_idle);
    table.lineage = page.lineage;
  }
  return table.published * paged::kPageTokens;
}

std::int32_t PagePool::take() {
  if (free_.empty() && std::ssize(pages_) < count_ && (idle_.empty() || idle() < most_idle_)) {
    pages_.emplace_back();
    return static_cast<std::int32_t>(pages_.size() - 1);
  }
  const std::int32_t taken = free_.empty() ? idle_.front() : free_.back();
  free_.empty() ? idle_.pop_front() : free_.pop_back();
  if (const auto entry = std::exchange(pages_[taken].entry, std::nullopt)) index_.erase(*entry);
  return taken;
}

bool PagePool::grow(PageTable& table, int tokens) {
  if (pages_for(tokens) - std::ssize(table.pages) > available()) return false;
  while (std::ssize(table.pages) < pages_for(tokens)) {
    pages_[table.pages.emplace_back(take())].holders = 1;
  }
  return true;
}

void PagePool::publish(PageTable& table, std::span<const std::int32_t> tokens) {
  for (; fill_next_page(table, tokens); ++table.published) {
    const auto [entry, is_new] =
        index_.try_emplace(next_key(table, tokens), table.pages[table.published]);
    Page& page = pages_[entry->second];
    if (is_new) {
      page.entry = entry;
      page.lineage = ++last_lineage_;
    }
    table.lineage = page.lineage;
  }
}

// The last pages become idle first, since they are of no use without those before them.
void PagePool::release(PageTable& table) {
  std::ranges::reverse(table.pages);
  for (const std::int32_t id : table.pages) {
    Page& page = pages_[id];
    if (--page.holders > 0) continue;
    if (page.entry) {
      page.place_among_idle = idle_.insert(idle_.end(), id);
    } else {
      free_.push_back(id);
    }
  }
  table = {};
}

void PagePool::forget_prefixes() {
  index_.clear();
  for (Page& page : pages_) page.entry.reset();
  free_.insert(free_.end(), idle_.begin(), idle_.end());
  idle_.clear();
}

}  // namespace firesteel::llm
