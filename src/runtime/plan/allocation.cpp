#include "runtime/plan/allocation.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "support/error.h"

namespace firesteel::runtime {
namespace {

// From here on, what malloc would keep after a free is worth two system calls.
constexpr std::int64_t kMappedBytes = std::int64_t{256} << 10;
constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;

std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

// A huge page must be aligned to its size, so a larger range is mapped and then trimmed.
void* map_pages(std::size_t bytes) {
  bytes = round_up(bytes, sysconf(_SC_PAGESIZE));
  const std::size_t slack = bytes >= kHugePageBytes ? kHugePageBytes : 0;
  void* const mapped =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  // Neighbouring small blocks, such as a model's packed weights, share huge pages.
  madvise(mapped, bytes + slack, MADV_HUGEPAGE);
  if (slack == 0) return mapped;
  const auto address = reinterpret_cast<std::uintptr_t>(mapped);
  const std::size_t lead = round_up(address, kHugePageBytes) - address;
  std::byte* const start = static_cast<std::byte*>(mapped) + lead;
  if (lead != 0) munmap(mapped, lead);
  munmap(start + bytes, slack - lead);
  return start;
}

}  // namespace

Allocation::Allocation(std::int64_t bytes) {
  void* data = nullptr;
  if (bytes >= kMappedBytes) {
    data = map_pages(bytes);
  } else if (bytes >= 0) {
    data = std::aligned_alloc(kAlignment, round_up(std::max<std::size_t>(bytes, 1), kAlignment));
  }
  if (data == nullptr) {
    throw Error(ErrorKind::OutOfMemory, "cannot allocate " + std::to_string(bytes) + " bytes");
  }
  data_ = {static_cast<std::byte*>(data), Release{bytes}};
}

void Allocation::Release::operator()(std::byte* data) const {
  if (bytes >= kMappedBytes) {
    munmap(data, bytes);
  } else {
    std::free(data);
  }
}

}  // namespace firesteel::runtime
