// The arena is a row of slots. A slot holds one buffer at a time and is as large as its largest, so
// an offset is a plain sum whatever the sizes turn out to be. Constant sizes can be packed tighter.
#include "passes/memory/arena.h"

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
// Packing takes quadratic time, and unlike slots it does not favour memory that is in the cache.
constexpr std::size_t kMostPacked = 4096;
constexpr std::int64_t kLeastSaving = std::int64_t{1} << 20;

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

ArenaPlan plan_slots(std::span<const Lifetime> lifetimes, std::int64_t alignment) {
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

// From the largest down, each buffer takes the lowest gap among those that live at the same time.
ArenaPlan pack_constants(std::span<const Lifetime> lifetimes, std::int64_t alignment) {
  struct Block {
    std::int64_t begin;
    std::int64_t end;
    int first_step;
    int last_step;
  };
  std::vector<int> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) { return std::pair(-lifetimes[i].bytes.constant(), i); });

  ArenaPlan plan{Shape(lifetimes.size()), 0};
  std::vector<Block> placed;  // By where they begin.
  for (const int i : order) {
    const Lifetime& own = lifetimes[i];
    const std::int64_t bytes = ceil_divide(own.bytes, alignment).constant() * alignment;
    Block block{0, bytes, own.first_step, std::max(own.first_step, own.last_step)};
    for (const Block& other : placed) {
      if (other.begin >= block.end) break;
      if (other.first_step > block.last_step || other.last_step < block.first_step) continue;
      block.begin = std::max(block.begin, other.end);
      block.end = block.begin + bytes;
    }
    placed.insert(std::ranges::upper_bound(placed, block.begin, {}, &Block::begin), block);
    plan.offsets[i] = block.begin;
    plan.bytes = std::max(plan.bytes.constant(), block.end);
  }
  return plan;
}

}  // namespace

ArenaPlan plan_arena(std::span<const Lifetime> lifetimes, std::int64_t alignment) {
  ArenaPlan slots = plan_slots(lifetimes, alignment);
  const auto is_constant = [](const Lifetime& lifetime) { return lifetime.bytes.is_constant(); };
  if (lifetimes.size() > kMostPacked || !std::ranges::all_of(lifetimes, is_constant)) return slots;
  ArenaPlan packed = pack_constants(lifetimes, alignment);
  return packed.bytes.constant() + kLeastSaving <= slots.bytes.constant() ? packed : slots;
}

}  // namespace firesteel::loop
