#include "runtime/executable/weight_store.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <string_view>
#include <utility>

#include "support/message.h"

namespace firesteel::runtime {
namespace {

std::size_t hash_stamps(const void* user, std::span<const Stamp> stamps) {
  const std::string_view bytes(reinterpret_cast<const char*>(stamps.data()), stamps.size_bytes());
  return std::hash<const void*>()(user) ^ std::hash<std::string_view>()(bytes);
}

// Equal for weights that are taken to have equal contents.
std::string identify(const FrozenWeight& weight, std::size_t hash_of_samples) {
  const auto number = [](const void* address) { return reinterpret_cast<std::uintptr_t>(address); };
  const auto& [data, object, version] = weight.stamp;
  return io::concatenate(" ", number(weight.owner), " ", number(data), " ", number(object), " ",
                         version, " ", hash_of_samples, " ", weight.view.dtype, weight.view.shape,
                         weight.view.strides);
}

}  // namespace

// A tensor's memory may move, and another tensor may take its place over the same memory.
bool WeightStore::Entry::is_replaced_by(const Entry& newer) const {
  const auto agree_in = [&](const void* Stamp::* part) {
    return std::ranges::equal(stamps, newer.stamps, {}, part, part);
  };
  return user == newer.user && owners == newer.owners &&
         (agree_in(&Stamp::object) || agree_in(&Stamp::data));
}

std::shared_ptr<const PreparedWeights> WeightStore::find(const void* user,
                                                         std::span<const Stamp> stamps) const {
  const std::size_t hash = hash_stamps(user, stamps);
  std::shared_ptr<const Entry> entry;
  {
    const std::scoped_lock lock(entries_mutex_);
    for (auto [next, end] = entries_.equal_range(hash); next != end && !entry; ++next) {
      const Entry& candidate = *next->second;
      if (candidate.user == user && std::ranges::equal(candidate.stamps, stamps)) {
        entry = next->second;
      }
    }
  }
  if (!entry || (writes_ == Writes::Unstamped && !entry->samples.are_unchanged())) return nullptr;
  const PreparedWeights* const prepared = &entry->prepared;
  return {std::move(entry), prepared};
}

std::shared_ptr<const PreparedWeights> WeightStore::prepare(const void* user,
                                                            std::span<const PreparedValue> values,
                                                            std::span<const FrozenWeight> weights,
                                                            const Compute& compute) {
  const auto entry = std::make_shared<Entry>(Entry{user, WeightSamples(weights.size())});
  for (const FrozenWeight& weight : weights) {
    entry->stamps.push_back(weight.stamp);
    entry->owners.push_back(weight.owner);
    entry->kept_alive.push_back(weight.keep_alive);
  }
  const std::scoped_lock computing(values_mutex_);
  if (auto known = find(user, entry->stamps)) return known;  // Another thread was quicker.
  drop_entries([&](const Entry& older) { return older.is_replaced_by(*entry); });

  std::map<int, std::string> identities;
  for (const FrozenWeight& weight : weights) {
    identities[weight.input] = identify(weight, entry->samples.add(weight.view));
  }
  std::vector<std::string> keys;
  for (const PreparedValue& value : values) {
    std::string& key = keys.emplace_back(value.recipe);
    for (const int source : value.sources) key += identities.at(source);
  }
  entry->prepared = share_or_compute(values, keys, compute);

  const std::scoped_lock lock(entries_mutex_);
  entries_.emplace(hash_stamps(user, entry->stamps), entry);
  return {entry, &entry->prepared};
}

PreparedWeights WeightStore::share_or_compute(std::span<const PreparedValue> values,
                                              std::span<const std::string> keys,
                                              const Compute& compute) {
  std::erase_if(values_, [](const auto& value) { return value.second.expired(); });
  PreparedWeights prepared;
  for (const std::string& key : keys) prepared.memory.push_back(values_[key].lock());

  if (std::ranges::count(prepared.memory, nullptr) != 0) {
    std::vector<std::shared_ptr<const Allocation>> fresh;
    std::vector<void*> addresses;
    for (const PreparedValue& value : values) {
      addresses.push_back(fresh.emplace_back(std::make_shared<Allocation>(value.bytes))->data());
    }
    compute(addresses);
    // A write that showed in one weight's samples may have passed between those of another.
    for (std::size_t i = 0; i < keys.size(); ++i) {
      std::shared_ptr<const Allocation> kept = values_[keys[i]].lock();
      if (!kept || std::memcmp(kept->data(), addresses[i], values[i].bytes) != 0) {
        values_[keys[i]] = kept = fresh[i];
      }
      prepared.memory[i] = kept;
    }
  }
  for (const auto& memory : prepared.memory) prepared.addresses.push_back(memory->data());
  return prepared;
}

void WeightStore::forget(const void* user_or_owner) {
  drop_entries([&](const Entry& entry) {
    return entry.user == user_or_owner || std::ranges::count(entry.owners, user_or_owner) != 0;
  });
}

void WeightStore::drop_entries(const std::function<bool(const Entry&)>& is_dropped) {
  std::vector<std::shared_ptr<const Entry>> dropped;  // Are freed once the lock is open.
  const std::scoped_lock lock(entries_mutex_);
  std::erase_if(entries_, [&](const auto& entry) {
    if (!is_dropped(*entry.second)) return false;
    dropped.push_back(entry.second);
    return true;
  });
}

std::int64_t WeightStore::bytes() const {
  const std::scoped_lock lock(entries_mutex_);
  std::map<const void*, std::int64_t> sizes;
  for (const auto& [hash, entry] : entries_) {
    for (const auto& memory : entry->prepared.memory) sizes[memory.get()] = memory->bytes();
  }
  std::int64_t total = 0;
  for (const auto& [memory, bytes] : sizes) total += bytes;
  return total;
}

}  // namespace firesteel::runtime
