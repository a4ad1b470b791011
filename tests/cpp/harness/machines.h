// The targets that tests run on.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "compiler/backends.h"

namespace firesteel {
struct Schedule;
namespace loop {
struct Kernel;
struct Program;
}  // namespace loop
}  // namespace firesteel

namespace firesteel::harness {

struct Machine {
  std::string name;
  Target target;
};

// 4, 8 and 16 lanes: the named targets that the host can run, and beyond them the widest one with
// longer vectors, which LLVM splits.
const std::vector<Machine>& machines();

// So that small tensors cross cache blocks.
Machine with_tiny_caches(Machine machine);

// At each step every kernel moves to the neighbour of this number, modulo how many it has.
using Walk = std::vector<std::uint64_t>;
Walk random_walk(std::uint64_t seed);
Schedule follow(const Walk& walk, const Backend& backend, const loop::Kernel& kernel,
                const loop::Program& program, Schedule schedule);
// A back end whose schedules have gone that way from those that it would choose.
std::shared_ptr<const Backend> backend_after(const Walk& walk, const Target& target);

}  // namespace firesteel::harness
