// The arena is a row of slots. A slot holds one buffer at a time and is as large as its largest, so
// an offset is a plain sum whatever the sizes turn out to be.
#include "loop/arena.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <utility>

namespace firesteel::loop {
namespace {

// A small buffer would keep a much larger slot from those that need it.
constexpr std::int64_t kMostOversize = 4;
// How many free slots are considered, which keeps planning near linear.
constexpr int kMostCandidates = 8;
// A slot's size is the maximum of at most this many formulas.
constexpr std::size_t kMostFormulas = 4;

struct Slot {
  std::vector<Size> sizes;  // None is known to be at most another.
  std::int64_t typical_bytes = 0;
  int freed_at = 0;  // Grows with each release.

  bool covers(const Size& bytes) const {
    return std::ranges::any_of(
        sizes, [&](const Size& own) { return own == bytes || provably_at_most(bytes, own); });
  }

  bool accepts(const Size& bytes) const { return sizes.size() < kMostFormulas || covers(bytes); }

  void hold(const Size& bytes) {
    if (covers(bytes)) return;
    std::erase_if(sizes, [&](const Size& own) { return provably_at_most(own, bytes); });
    sizes.push_back(bytes);
    typical_bytes = std::max(typical_bytes, bytes.hint());
  }

  Size bytes(std::int64_t alignment) const {
    Size largest = sizes.front();
    for (const Size& size : std::span(sizes).subspan(1)) largest = max(largest, size);
    return ceil_divide(largest, alignment) * alignment;
  }
};

class Slots {
 public:
  int take(const Size& bytes) {
    const std::optional<int> reused = choose(bytes);
    if (reused) {
      free_by_age_.erase(slots_[*reused].freed_at);
      free_by_size_.erase({slots_[*reused].typical_bytes, *reused});
    } else {
      slots_.emplace_back();
    }
    const int slot = reused.value_or(static_cast<int>(slots_.size()) - 1);
    slots_[slot].hold(bytes);
    return slot;
  }

  void release(int slot) {
    slots_[slot].freed_at = ++releases_;
    free_by_age_.emplace(releases_, slot);
    free_by_size_.emplace(slots_[slot].typical_bytes, slot);
  }

  const std::vector<Slot>& all() const { return slots_; }

 private:
  template <typename Iterator, typename Suits>
  static std::optional<int> first_that(Iterator candidate, Iterator end, Suits suits) {
    for (int tried = 0; candidate != end && tried < kMostCandidates; ++candidate, ++tried) {
      if (suits(candidate->second)) return candidate->second;
    }
    return std::nullopt;
  }

  // A fitting slot that was freed lately, and so is still in the cache; else the best fit; else the
  // one that has least to grow.
  std::optional<int> choose(const Size& bytes) const {
    const std::int64_t typical = bytes.hint();
    const auto accepts = [&](int slot) { return slots_[slot].accepts(bytes); };
    const auto fits = [&](int slot) {
      const std::int64_t room = slots_[slot].typical_bytes;
      return room >= typical && room / kMostOversize <= typical && accepts(slot);
    };
    if (const auto warm = first_that(free_by_age_.rbegin(), free_by_age_.rend(), fits)) return warm;
    const auto larger = free_by_size_.lower_bound({typical, 0});
    if (const auto tight = first_that(larger, free_by_size_.end(), fits)) return tight;
    return first_that(std::make_reverse_iterator(larger), free_by_size_.rend(), accepts);
  }

  std::vector<Slot> slots_;
  std::map<int, int> free_by_age_;
  std::set<std::pair<std::int64_t, int>> free_by_size_;
  int releases_ = 0;
};

}  // namespace

ArenaPlan plan_arena(std::span<const Lifetime> lifetimes, std::int64_t alignment) {
  std::vector<int> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) { return std::pair(lifetimes[i].first_step, i); });

  Slots slots;
  std::vector<int> slot_of(lifetimes.size());
  std::set<std::pair<int, int>> busy_until;
  for (const int i : order) {
    const Lifetime& lifetime = lifetimes[i];
    while (!busy_until.empty() && busy_until.begin()->first < lifetime.first_step) {
      slots.release(busy_until.extract(busy_until.begin()).value().second);
    }
    slot_of[i] = slots.take(lifetime.bytes);
    busy_until.emplace(std::max(lifetime.first_step, lifetime.last_step), slot_of[i]);
  }

  ArenaPlan plan;
  std::vector<Size> slot_offsets;
  for (const Slot& slot : slots.all()) {
    slot_offsets.push_back(plan.bytes);
    plan.bytes = plan.bytes + slot.bytes(alignment);
  }
  for (const int slot : slot_of) plan.offsets.push_back(slot_offsets[slot]);
  return plan;
}

}  // namespace firesteel::loop
