// How many threads this process can keep busy.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace firesteel::runtime {

// The CPUs that OpenMP spreads its teams over, if it binds threads; else none. The caller's own
// affinity is then narrowed to a single place, and says nothing of the process.
std::vector<int> cpus_of_bound_teams();

// The tightest CPU quota of the process's control group and those above it, in CPUs and rounded up.
// /proc and the mounts that it names are looked for under `root`.
std::optional<int> cpu_quota(const std::string& root = "");

// One for each physical core that the process may run on, within its quota.
int usable_cores();

}  // namespace firesteel::runtime
