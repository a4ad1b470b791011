// Memory that notices accesses outside it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "ir/reference/array.h"

namespace firesteel::harness {

// Lies between two pages that cannot be touched, right against one of them. Everything else in its
// pages, itself included, starts as a guard value: as a float a NaN, as an integer a huge one.
class GuardedBuffer {
 public:
  enum class Against : std::uint8_t { Start, End };

  GuardedBuffer(std::int64_t bytes, std::int64_t alignment, Against against);

  std::byte* data() const { return data_; }
  std::int64_t bytes() const { return bytes_; }
  bool guards_are_intact() const;
  void make_read_only() const;
  // How far from data() the address is, if it lies in these pages or the two around them.
  std::optional<std::int64_t> locate(const void* address) const;

 private:
  std::int64_t bytes_;
  std::int64_t open_bytes_;
  std::shared_ptr<std::byte> open_;
  std::byte* data_;
};

// A tensor with strides in a guarded buffer. The gaps between its elements are guards too.
class GuardedTensor {
 public:
  GuardedTensor(DType dtype, Integers shape, Integers strides, GuardedBuffer::Against against);

  void* address() const { return buffer_.data() + origin_; }
  const GuardedBuffer& buffer() const { return buffer_; }
  void write(const Array& array) const;
  Array read() const;
  bool guards_are_intact() const;

 private:
  void for_each_element(
      const std::function<void(std::int64_t byte, std::int64_t position)>& visit) const;

  DType dtype_;
  Integers shape_;
  Integers strides_;
  std::int64_t origin_;
  GuardedBuffer buffer_;
};

// Calls generated code, which owns nothing, and returns the address at which it crashed, if it did.
std::optional<const void*> crash_address(const std::function<void()>& call);

}  // namespace firesteel::harness
