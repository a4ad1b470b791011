#include "tools/build_library/cpus.h"

#include <algorithm>
#include <functional>

#include "compiler/compile.h"
#include "runtime/c_api/cpu.h"
#include "support/text.h"

namespace firesteel::library {
namespace {

// Code that differs only in its dot instructions is left out of a model that has no use for them,
// unless it is named.
bool stands_for(NarrowNumbers numbers, const std::string& word, std::string_view cpu) {
  const auto helps = [&](std::string_view name) {
    if (name == "avx512bf16") return numbers.bfloat16;
    if (name == "amx" || name == "neonmmla") return numbers.bfloat16 || numbers.bytes;
    return numbers.bytes || !(name.ends_with("vnni") || name.ends_with("dot"));
  };
  if (word == cpu || !helps(cpu)) return word == cpu;
  if (word == "native") {
    return cpu == *std::ranges::find_if(runtime::kCpuNames, [&](std::string_view name) {
             return helps(name) && runtime::is_suited(name);
           });
  }
  if (word == "x86-64") return architecture_of(cpu) == "x86_64";
  return (word == "arm64" ? "aarch64" : word) == architecture_of(cpu);
}

}  // namespace

std::string architecture_in(const std::string& triple) {
  return triple.substr(0, triple.find('-'));
}

std::string architecture_of(std::string_view cpu) {
  return architecture_in(named_target(cpu).triple);
}

std::string host_architecture() { return architecture_in(host_target().triple); }

std::vector<std::string> choose_cpus(std::vector<std::string> words, NarrowNumbers numbers) {
  if (words.empty()) words = {host_architecture()};
  for (const std::string& word : words) {
    if (std::ranges::none_of(runtime::kCpuNames, std::bind_front(stands_for, numbers, word))) {
      fail(ErrorKind::Invalid,
           "--cpu {} is unknown; choose from sse2, avx2, avx512, x86-64, aarch64 and native, "
           "for int8 avxvnni, avx512vnni and neondot, for bfloat16 avx512bf16, or for both amx "
           "and neonmmla",
           word);
    }
  }
  std::vector<std::string> cpus;
  for (const std::string_view cpu : runtime::kCpuNames) {
    if (std::ranges::any_of(
            words, [&](const std::string& word) { return stands_for(numbers, word, cpu); })) {
      cpus.emplace_back(cpu);
    }
  }
  if (architecture_of(cpus.front()) != architecture_of(cpus.back())) {
    fail(ErrorKind::Invalid, "--cpu names two architectures; build a library for each");
  }
  return cpus;
}

}  // namespace firesteel::library
