// A description of an NVIDIA GPU. Schedules take every size from it.
#pragma once

#include <cstdint>

namespace firesteel::cuda {

constexpr int kWarp = 32;
// Of one access to memory. Every buffer starts at a multiple of it.
constexpr int kWidestAccess = 16;

struct Device {
  int capability = 90;  // Such as 86 for 8.6.
  int multiprocessors = 132;
  int shared_bytes = 227 << 10;   // The most that a block may ask for.
  bool has_libraries = false;     // cuBLASLt and cuDNN may take over large products.
  bool is_deterministic = false;  // No floats are added up in the order in which threads arrive.

  // What PTX is written for. Later devices compile it too.
  int architecture() const { return capability >= 90 ? 90 : 80; }
  // With about this many threads, enough loads are in flight to keep the memory busy.
  std::int64_t busy_threads() const { return std::int64_t{1024} * multiprocessors; }
};

// Throws for a capability below 80.
Device typical_device(int capability);

}  // namespace firesteel::cuda
