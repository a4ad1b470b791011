// Keeps the values that executables prepare from frozen weights which their callers own.
//
// One executable serves every instance of a module, so values are found by the tensors of the call.
// Executables that prepare a weight in the same way share one value.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/executable/tensor_view.h"
#include "runtime/executable/weight_samples.h"
#include "runtime/plan/allocation.h"

namespace firesteel::runtime {

// A value that depends only on frozen inputs, such as a packed weight.
struct PreparedValue {
  std::int64_t bytes;
  std::vector<int> sources;  // The inputs that it is computed from.
  // Equal recipes on equal sources give equal bytes, also across graphs.
  std::string recipe;
};

// What is quick to read of a weight at each call. It has changed if any of this has.
struct Stamp {
  const void* data;
  const void* object = nullptr;  // Whose writes `version` counts.
  std::int64_t version = 0;

  bool operator==(const Stamp&) const = default;
};

struct FrozenWeight {
  int input;
  TensorView view;
  Stamp stamp;
  // Addresses recur once memory is freed. So either `forget` is told when this is freed, or
  // `keep_alive` holds the memory.
  const void* owner = nullptr;
  std::shared_ptr<const void> keep_alive;
};

// One executable's values for one set of weights.
struct PreparedWeights {
  std::vector<void*> addresses;
  std::vector<std::shared_ptr<const Allocation>> memory;
};

// Any number of threads may use it at once. A `user` is the address of an executable.
class WeightStore {
 public:
  // Whether weights may be written without a change of their stamps.
  enum class Writes : std::uint8_t { Unstamped, None };
  explicit WeightStore(Writes writes) : writes_(writes) {}

  // Null unless the values have been prepared, and the weights show no change since.
  std::shared_ptr<const PreparedWeights> find(const void* user,
                                              std::span<const Stamp> stamps) const;

  // Writes every value at the address that it is given.
  using Compute = std::function<void(std::span<void* const> values)>;
  // Calls `compute` unless all of the values are there. They take the place of the user's earlier
  // ones for these weights.
  std::shared_ptr<const PreparedWeights> prepare(const void* user,
                                                 std::span<const PreparedValue> values,
                                                 std::span<const FrozenWeight> weights,
                                                 const Compute& compute);

  // Lets go of all that was prepared for a user, or from an owner's memory.
  void forget(const void* user_or_owner);

  // Of all the values that are in use.
  std::int64_t bytes() const;

 private:
  struct Entry {
    const void* user;
    WeightSamples samples;
    std::vector<Stamp> stamps;
    std::vector<const void*> owners;
    std::vector<std::shared_ptr<const void>> kept_alive;
    PreparedWeights prepared;

    bool is_replaced_by(const Entry& newer) const;
  };

  void drop_entries(const std::function<bool(const Entry&)>& is_dropped);
  PreparedWeights share_or_compute(std::span<const PreparedValue> values,
                                   std::span<const std::string> keys, const Compute& compute);

  Writes writes_;
  mutable std::mutex entries_mutex_;  // Is only held briefly.
  std::unordered_multimap<std::size_t, std::shared_ptr<const Entry>> entries_;  // By a hash.
  std::mutex values_mutex_;  // Is held while values are computed.
  std::unordered_map<std::string, std::weak_ptr<const Allocation>> values_;
};

}  // namespace firesteel::runtime
