// The bytes of a file, mapped or already in memory.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>

namespace firesteel::io {

// Cheap to copy. Parts of a source keep the whole alive.
class Source {
 public:
  // Maps a regular file, and reads any other, such as a pipe.
  static Source open(const std::string& path);
  Source() = default;
  // Without an owner, the bytes must outlive the source and whatever is borrowed from it.
  explicit Source(std::string_view bytes, std::shared_ptr<const void> owner = {})
      : bytes_(bytes), owner_(std::move(owner)) {}

  std::string_view bytes() const { return bytes_; }
  // Throws if the range exceeds the source. `what` names it in the message.
  Source part(std::uint64_t offset, std::uint64_t length, std::string_view what) const;

  // A little-endian number. Throws as `part` does.
  template <typename Integer>
  Integer read(std::uint64_t offset, std::string_view what) const {
    Integer number;
    std::memcpy(&number, part(offset, sizeof number, what).bytes_.data(), sizeof number);
    return number;
  }

  // Keeps the bytes readable. When it goes, mapped pages leave the process's memory; they come
  // back if they are read again.
  std::shared_ptr<const void> borrow() const;

  // Throws if the file was written since it was mapped: reading it then would give other bytes, or
  // SIGBUS.
  void require_unchanged() const;

 private:
  struct Mapping;
  std::string_view bytes_;
  std::shared_ptr<const void> owner_;
  const Mapping* mapping_ = nullptr;
};

}  // namespace firesteel::io
