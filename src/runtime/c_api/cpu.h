#pragma once

#include <array>
#include <string_view>

namespace firesteel::runtime {

// The names of backends/target/target.h, the fastest of each architecture first.
constexpr std::array<std::string_view, 10> kCpuNames = {
    "amx",  "avx512bf16", "avx512vnni", "avx512",  "avxvnni",
    "avx2", "sse2",       "neonmmla",   "neondot", "neon"};

// Whether this CPU and its operating system have every instruction that code for `name` may use.
// For "amx" it asks for the permission.
bool can_run(std::string_view name);
// Whether it can, and is no quicker with a later one of kCpuNames.
bool is_suited(std::string_view name);

// Asks Linux to let this process use AMX's registers. It refuses if a thread has a signal stack
// too small for them, and afterwards refuses such stacks, so this is asked only when they are
// needed.
bool may_use_amx();

// FIRESTEEL_CPU, or empty.
std::string_view chosen_cpu();

}  // namespace firesteel::runtime
