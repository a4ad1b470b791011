#include "backends/target/target.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>
#include <utility>

#include "support/text.h"

namespace firesteel {
namespace {

struct Named {
  std::string_view name;
  std::string_view cpu;
  std::string_view base;  // It has that one's features too.
  std::string_view features;
};

constexpr std::array<Named, 10> kNamed = {{
    {"sse2", "x86-64", "", "+sse2"},
    {"avx2", "x86-64-v3", "sse2", "+avx2,+fma,+f16c"},
    {"avxvnni", "x86-64-v3", "avx2", "+avxvnni"},
    {"avx512", "x86-64-v4", "avx2", "+avx512f,+avx512bw,+avx512dq,+avx512vl"},
    {"avx512vnni", "x86-64-v4", "avx512", "+avx512vnni"},
    {"avx512bf16", "x86-64-v4", "avx512vnni", "+avx512bf16"},
    {"amx", "x86-64-v4", "avx512bf16", "+amx-tile,+amx-int8,+amx-bf16"},
    {"neon", "generic", "", "+neon"},
    {"neondot", "generic", "neon", "+dotprod"},
    {"neonmmla", "generic", "neondot", "+i8mm,+bf16"},
}};

Target describe(std::string triple, std::string cpu, std::string features) {
  Target target{std::move(triple), std::move(cpu), std::move(features)};
  const auto has = [&](std::string_view feature) { return target.has_feature(feature); };
  if (target.triple.starts_with("aarch64")) {
    target.vector_registers = 32;
    target.has_fma = target.has_float16_conversions = true;
    return target;
  }
  target.has_fma = has("fma");
  target.has_float16_conversions = has("f16c");
  if (has("avx512f") && has("avx512bw") && has("avx512dq") && has("avx512vl")) {
    target.vector_bytes = 64;
    target.vector_registers = 32;
  } else if (has("avx2")) {
    target.vector_bytes = 32;
  }
  return target;
}

bool lists(const std::string& features, std::string_view name) {
  return (features + ",").find("+" + std::string(name) + ",") != std::string::npos;
}

}  // namespace

bool Target::has_feature(std::string_view name) const { return lists(features, name); }
bool Target::emulates(std::string_view name) const { return lists(emulated_features, name); }

std::vector<std::string_view> target_names() {
  std::vector<std::string_view> names(kNamed.size());
  std::ranges::transform(kNamed, names.begin(), &Named::name);
  return names;
}

Target named_target(std::string_view name) {
  const auto* const found = std::ranges::find(kNamed, name, &Named::name);
  if (found == kNamed.end()) {
    fail(ErrorKind::Invalid, "unknown CPU '{}'; the valid ones are {}", name,
         join(target_names(), [](std::string_view valid) { return std::string(valid); }));
  }
  const std::string base = found->base.empty() ? "" : named_target(found->base).features + ",";
  Target target =
      describe(text("{}-unknown-linux-gnu", found->cpu == "generic" ? "aarch64" : "x86_64"),
               std::string(found->cpu), base + std::string(found->features));
  // Only Xeons have it, and none with smaller caches.
  if (name == "amx") {
    target.is_intel = true;
    target.level1_bytes = std::int64_t{48} << 10;
    target.level2_bytes = std::int64_t{2} << 20;
  }
  return target;
}

Target describe_host(std::string triple, std::string cpu, std::string features) {
  Target target = describe(std::move(triple), std::move(cpu), std::move(features));
  // SSE4a is AMD's alone.
  target.is_intel = target.triple.starts_with("x86") && !target.has_feature("sse4a");
  // Earlier Zens have such adders too, but have not been measured.
  target.has_separate_adders = target.cpu == "znver5" && target.vector_registers == 32;
  target.cores = std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
#ifdef _SC_LEVEL2_CACHE_SIZE
  const auto read = [](int name, std::int64_t& bytes) {
    if (const std::int64_t reported = sysconf(name); reported > 0) bytes = reported;
  };
  read(_SC_LEVEL1_DCACHE_SIZE, target.level1_bytes);
  read(_SC_LEVEL2_CACHE_SIZE, target.level2_bytes);
#endif
  return target;
}

}  // namespace firesteel
