// Machine code and tuned schedules, kept between processes, a file for each key.
//
// What is read from here gets executed, so an entry counts only if it and its folder belong to the
// user, nobody else can write them, and its checksum is right. No fault of the disk is an error: a
// read misses and a write is dropped.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace firesteel {

// A cryptographic hash, in hexadecimal.
std::string digest(std::string_view bytes);

class DiskCache {
 public:
  static constexpr std::int64_t kDefaultCapacity = std::int64_t{256} << 20;

  // Makes the folder if it is missing. An empty path gives a cache that keeps nothing.
  explicit DiskCache(const std::string& directory, std::int64_t capacity_bytes = kDefaultCapacity);
  ~DiskCache();
  DiskCache(const DiskCache&) = delete;
  DiskCache& operator=(const DiskCache&) = delete;

  bool is_usable() const { return folder_ >= 0; }

  // `key` is a digest.
  std::optional<std::vector<std::string>> read(const std::string& key) const;
  // Readers see the whole entry or none of it. The entries used longest ago make room.
  void write(const std::string& key, std::span<const std::string> parts) const;

 private:
  void evict() const;

  int folder_ = -1;  // Held open, so that the folder that was checked is the one that is used.
  std::int64_t capacity_bytes_;
};

}  // namespace firesteel
