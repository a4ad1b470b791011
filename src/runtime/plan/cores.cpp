#include "runtime/plan/cores.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <set>
#include <sstream>

#include "runtime/plan/openmp.h"
#include "support/message.h"

namespace firesteel::runtime {
namespace {

std::vector<int> cpus_of_this_thread() {
  // Linux refuses a mask with fewer bits than the machine could have CPUs.
  std::vector<cpu_set_t> mask(8);
  const std::size_t bytes = mask.size() * sizeof mask[0];
  std::vector<int> cpus;
  if (sched_getaffinity(0, bytes, mask.data()) != 0) return cpus;
  for (int cpu = 0; cpu < std::ssize(mask) * CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET_S(cpu, bytes, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

bool lists_cpu(const std::string& controllers) {
  return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

// The lines of /proc/self/cgroup read "4:cpu,cpuacct:/path" for version 1 and "0::/path" for 2.
std::optional<std::string> own_group(const std::string& root, bool is_version_2) {
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    if (is_version_2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return std::nullopt;
}

// mountinfo writes a space or a backslash in a path as three octal digits.
std::string unescape_path(std::string path) {
  for (std::size_t i = 0; i + 3 < path.size(); ++i) {
    if (path[i] != '\\') continue;
    path.replace(i, 4, 1,
                 static_cast<char>(std::strtol(path.substr(i + 1, 3).c_str(), nullptr, 8)));
  }
  return path;
}

// Without a limit the time is "max" in version 2, and -1 in version 1.
std::optional<int> quota_in(const std::string& folder, bool is_version_2) {
  std::int64_t time = 0;
  std::int64_t period = 0;
  if (is_version_2) {
    std::ifstream(folder + "/cpu.max") >> time >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> time;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (time <= 0 || period <= 0) return std::nullopt;
  return std::min<std::int64_t>(((time - 1) / period) + 1, std::numeric_limits<int>::max());
}

}  // namespace

std::vector<int> cpus_of_bound_teams() {
  // Of omp_proc_bind_t. With `primary`, a team stays on its caller's place.
  constexpr int kUnbound = 0;
  constexpr int kPrimary = 2;
  const std::optional<OpenMp> openmp = loaded_openmp();
  const int binding = openmp && openmp->binding != nullptr ? openmp->binding() : kUnbound;
  std::vector<int> cpus;
  if (binding == kUnbound || binding == kPrimary) return cpus;
  for (int place = 0; place < openmp->place_count(); ++place) {
    const std::size_t start = cpus.size();
    cpus.resize(start + openmp->place_size(place));
    openmp->place_cpus(place, cpus.data() + start);
  }
  return cpus;
}

std::optional<int> cpu_quota(const std::string& root) {
  std::optional<int> tightest;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // "37 36 0:33 /group /sys/fs/cgroup/cpu rw,relatime - cgroup cgroup rw,cpu"
    const std::size_t separator = line.find(" - cgroup");
    if (separator == std::string::npos) continue;
    std::string skipped;
    std::string top;
    std::string mount;
    std::string type;
    std::string options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> top >> mount;
    line.erase(0, separator);
    std::istringstream(line) >> skipped >> type >> skipped >> options;
    const bool is_version_2 = type == "cgroup2";
    if (!is_version_2 && !lists_cpu(options)) continue;

    // A container's mount shows only the groups from `top` down.
    top = top == "/" ? "" : unescape_path(top);
    const std::optional<std::string> group = own_group(root, is_version_2);
    if (!group || !(*group + "/").starts_with(top + "/") || group->starts_with("/..")) continue;
    for (std::string below = group->substr(top.size());; below.resize(below.rfind('/'))) {
      const std::optional<int> quota = quota_in(root + unescape_path(mount) + below, is_version_2);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
      if (below.empty()) break;
    }
  }
  return tightest;
}

// Two threads on one core would only take turns at its multipliers.
int usable_cores() {
  std::vector<int> cpus = cpus_of_bound_teams();
  if (cpus.empty()) cpus = cpus_of_this_thread();
  std::set<int> cores;
  for (const int cpu : cpus) {
    std::ifstream siblings(
        io::concatenate("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"));
    int first = 0;
    cores.insert(siblings >> first ? first : cpu);
  }
  const int count = std::max(static_cast<int>(cores.size()), 1);
  return std::min(count, cpu_quota().value_or(count));
}

}  // namespace firesteel::runtime
