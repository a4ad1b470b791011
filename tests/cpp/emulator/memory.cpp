#include "emulator/memory.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

#include "emulator/kernel.h"

namespace firesteel::emulator {
namespace {

void require(bool holds, const char* problem) {
  if (!holds) throw std::runtime_error(problem);
}

// The aligned units that these accesses touch.
std::vector<std::uint64_t> units_of(std::span<const std::uint64_t> addresses, int bytes, int unit) {
  std::vector<std::uint64_t> units;
  for (const std::uint64_t address : addresses) {
    for (int i = 0; address != 0 && i < bytes; i += unit) units.push_back((address + i) / unit);
  }
  std::ranges::sort(units);
  units.erase(std::unique(units.begin(), units.end()), units.end());
  return units;
}

}  // namespace

std::byte* GlobalMemory::at(std::uint64_t address, int bytes) {
  require((address & (bytes - 1)) == 0, "a misaligned address in global memory");
  const auto holds = [&](const Range& range) {
    return address >= range.begin && address < range.end &&
           range.end - address >= static_cast<std::uint64_t>(bytes);
  };
  if (std::none_of(seen_.begin(), seen_.end(), holds)) {
    require(holds(seen_.emplace_back(launch_.allocation_at(address))),
            "an access outside device memory");
  }
  return reinterpret_cast<std::byte*>(address);
}

void SharedMemory::start_block() { first_epoch_ = ++epoch_; }

std::span<SharedMemory::State> SharedMemory::states_of(std::uint64_t address, int bytes) {
  require((address & (bytes - 1)) == 0, "a misaligned address in shared memory");
  require(
      address >= Kernel::kSharedStart && address - Kernel::kSharedStart + bytes <= bytes_.size(),
      "an access outside shared memory");
  return std::span(states_).subspan(address - Kernel::kSharedStart, bytes);
}

const std::byte* SharedMemory::read(std::uint64_t address, int bytes, int thread) {
  for (State& state : states_of(address, bytes)) {
    require(state.written >= first_epoch_, "a read of shared memory that nothing has written");
    require(!state.is_awaited, "a read of shared memory before its copy is complete");
    require(state.written != epoch_ || state.writer == thread,
            "a race: a read of shared memory that another thread has just written");
    state.reader = static_cast<std::int16_t>(
        state.read == epoch_ && state.reader != thread ? kSeveralThreads : thread);
    state.read = epoch_;
  }
  return &bytes_[address - Kernel::kSharedStart];
}

std::byte* SharedMemory::write(std::uint64_t address, int bytes, int thread) {
  for (State& state : states_of(address, bytes)) {
    require(!state.is_awaited, "a write to shared memory before its copy is complete");
    require(state.written != epoch_ || state.writer == thread,
            "a race: two threads write to shared memory");
    require(state.read != epoch_ || (state.reader == thread && thread != kSeveralThreads),
            "a race: a write to shared memory that another thread has just read");
    state.written = epoch_;
    state.writer = static_cast<std::int16_t>(thread);
  }
  return &bytes_[address - Kernel::kSharedStart];
}

void SharedMemory::await(std::uint64_t address, int bytes, int thread) {
  write(address, bytes, thread);
  for (State& state : states_of(address, bytes)) state.is_awaited = true;
}

std::byte* SharedMemory::deliver(std::uint64_t address, int bytes, int thread) {
  for (State& state : states_of(address, bytes)) state.is_awaited = false;
  return write(address, bytes, thread);
}

void count_global(std::span<const std::uint64_t> addresses, int bytes, Traffic& traffic) {
  constexpr int kSector = 32;
  ++traffic.global_requests;
  traffic.global_bytes += bytes * std::ssize(units_of(addresses, bytes, bytes));
  traffic.sector_bytes += kSector * std::ssize(units_of(addresses, bytes, kSector));
}

// Wide accesses are served half or a quarter of the warp at a time.
void count_shared(std::span<const std::uint64_t> addresses, int bytes, Traffic& traffic) {
  constexpr int kBanks = 32;
  constexpr int kWord = 4;
  const std::size_t together = kBanks * kWord / std::max(bytes, kWord);
  for (std::size_t first = 0; first < addresses.size(); first += together) {
    std::array<int, kBanks> words{};
    for (const std::uint64_t word : units_of(addresses.subspan(first, together), bytes, kWord))
      ++words[word % kBanks];
    const int cycles = std::ranges::max(words);
    traffic.shared_cycles += cycles;
    traffic.bank_conflicts += std::max(cycles - 1, 0);
  }
}

}  // namespace firesteel::emulator
