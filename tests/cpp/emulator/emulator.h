// Runs PTX on the host, strictly. It knows the instructions that Firesteel's kernels use, as the
// PTX ISA describes them, and shares no code with the compiler.
//
// Blocks, warps and parts of warps run in shuffled order, each until it must wait for the others.
// These throw a std::runtime_error:
//   - an access that is misaligned, or outside its allocation or the block's shared memory
//   - a read of shared memory that nothing has written, or that a copy is still on its way to
//   - two threads that touch a byte of shared memory with no barrier between, if one writes
//   - a barrier or an instruction of the whole warp that some threads do not reach
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace firesteel::emulator {

// Device addresses are host addresses.
struct Range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

struct Launch {
  std::int64_t blocks;
  int threads;
  int shared_bytes;
  void* const* parameters;  // As for cuLaunchKernel.
  // Empty if the address is not in device memory.
  std::function<Range(std::uint64_t address)> allocation_at;
  std::uint64_t seed = 0;
  bool counts_traffic = false;  // Warps then stay together, as they mostly do on a device.
};

// What a launch asked of the hardware.
struct Traffic {
  std::int64_t instructions = 0;     // Of whole warps.
  std::int64_t global_requests = 0;  // Likewise.
  std::int64_t global_bytes = 0;     // That each request asked for, without repeats.
  std::int64_t sector_bytes = 0;     // In the sectors of 32 bytes that each touched.
  std::int64_t shared_cycles = 0;    // Each bank gives a word in a cycle.
  std::int64_t bank_conflicts = 0;   // The cycles that other addresses could have saved.
  std::int64_t matrix_products = 0;
};

struct Kernel;

class Module {
 public:
  explicit Module(std::string_view ptx);

  // Null if there is none.
  const Kernel* find(std::string_view symbol) const;

 private:
  std::map<std::string, std::shared_ptr<const Kernel>, std::less<>> kernels_;
};

int parameter_count(const Kernel& kernel);
Traffic run(const Kernel& kernel, const Launch& launch);

}  // namespace firesteel::emulator
