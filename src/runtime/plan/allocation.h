#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace firesteel::runtime {

// Uninitialised memory, aligned for any vector. Large blocks come straight from the system, on huge
// pages where it allows, and go back to it when freed.
class Allocation {
 public:
  static constexpr std::int64_t kAlignment = 64;

  Allocation() = default;
  // Throws an Error of kind OutOfMemory.
  explicit Allocation(std::int64_t bytes);

  std::byte* data() const { return data_.get(); }
  std::int64_t bytes() const { return data_ ? data_.get_deleter().bytes : 0; }

 private:
  struct Release {
    std::int64_t bytes;
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Release> data_;
};

}  // namespace firesteel::runtime
