// The numbers that the doubles of the libraries read and write.
#pragma once

#include <cstring>

#include "cuda_double/machine.h"
#include "support/dtype.h"

namespace firesteel::cuda_double {

// An array on a device.
class Elements {
 public:
  Elements(const void* address, std::int64_t count, DType dtype, int device)
      : first_(machine().access(address, count * byte_size(dtype), device)),
        end_(first_ + (count * byte_size(dtype))),
        dtype_(dtype) {}

  bool overlaps(const Elements& other) const { return first_ < other.end_ && other.first_ < end_; }

  double operator[](std::int64_t index) const {
    if (dtype_ == DType::Float64) return reinterpret_cast<double*>(first_)[index];
    if (dtype_ == DType::Float32) return reinterpret_cast<float*>(first_)[index];
    return widen_from_half(reinterpret_cast<std::uint16_t*>(first_)[index], dtype_);
  }

  // As a tensor core reads it.
  double factor(std::int64_t index, bool as_tf32) const {
    if (!as_tf32 || dtype_ != DType::Float32) return (*this)[index];
    constexpr std::uint32_t kKeptBits = 0xFFFFE000;
    const std::uint32_t bits = reinterpret_cast<std::uint32_t*>(first_)[index] & kKeptBits;
    float value = 0;
    std::memcpy(&value, &bits, sizeof value);
    return value;
  }

  void set(std::int64_t index, double value) const {
    const auto single = static_cast<float>(value);
    if (dtype_ == DType::Float64) {
      reinterpret_cast<double*>(first_)[index] = value;
    } else if (dtype_ == DType::Float32) {
      reinterpret_cast<float*>(first_)[index] = single;
    } else {
      reinterpret_cast<std::uint16_t*>(first_)[index] = narrow_to_half(single, dtype_);
    }
  }

 private:
  std::byte* first_;
  std::byte* end_;
  DType dtype_;
};

// Each algorithm of the doubles asks for this much workspace, and spoils it.
constexpr std::size_t kWorkspaceBytes = 4096;

inline void use_workspace(void* workspace, int device) {
  std::memset(machine().access(workspace, kWorkspaceBytes, device), 0xFF, kWorkspaceBytes);
}

inline bool is_aligned(const void* address, std::uintptr_t bytes) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

// A scale that lies in the host's memory.
inline double read_scale(const void* scale, bool is_double) {
  require(!Machine::is_on_device(scale), "a scale is on the device");
  return is_double ? *static_cast<const double*>(scale) : *static_cast<const float*>(scale);
}

}  // namespace firesteel::cuda_double
