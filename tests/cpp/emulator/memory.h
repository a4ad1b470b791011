// The memory that a block sees, with the checks on it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "emulator/emulator.h"

namespace firesteel::emulator {

class GlobalMemory {
 public:
  explicit GlobalMemory(const Launch& launch) : launch_(launch) {}

  std::byte* at(std::uint64_t address, int bytes);

 private:
  const Launch& launch_;
  std::vector<Range> seen_;
};

class SharedMemory {
 public:
  explicit SharedMemory(int bytes) : bytes_(bytes), states_(bytes) {}

  void start_block();
  void pass_barrier() { ++epoch_; }

  const std::byte* read(std::uint64_t address, int bytes, int thread);
  std::byte* write(std::uint64_t address, int bytes, int thread);
  // Nothing may touch these bytes until they are delivered.
  void await(std::uint64_t address, int bytes, int thread);
  std::byte* deliver(std::uint64_t address, int bytes, int thread);

  static constexpr int kSeveralThreads = -1;

 private:
  // Epochs are counted by barriers, and on through all blocks.
  struct State {
    std::uint32_t written = 0;
    std::uint32_t read = 0;
    std::int16_t writer = 0;
    std::int16_t reader = 0;
    bool is_awaited = false;
  };
  std::span<State> states_of(std::uint64_t address, int bytes);

  std::vector<std::byte> bytes_;
  std::vector<State> states_;
  std::uint32_t epoch_ = 0;
  std::uint32_t first_epoch_ = 0;
};

// Of one instruction of a warp, given each thread's address, or 0 if it takes no part.
void count_global(std::span<const std::uint64_t> addresses, int bytes, Traffic& traffic);
void count_shared(std::span<const std::uint64_t> addresses, int bytes, Traffic& traffic);

}  // namespace firesteel::emulator
