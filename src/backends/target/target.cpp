#include "backends/target/target.h"

#include <unistd.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "support/error.h"

namespace firesteel {
namespace {

Target describe(std::string triple, std::string cpu, std::string features) {
  Target target{std::move(triple), std::move(cpu), std::move(features)};
  const auto has = [&](std::string_view feature) { return target.has_feature(feature); };
  if (target.triple.starts_with("aarch64")) {
    target.vector_registers = 32;
    target.has_fma = target.has_float16_conversions = true;
    target.has_byte_dots = has("dotprod");
    return target;
  }
  target.has_unsigned_bytes = true;
  target.has_fma = has("fma");
  target.has_float16_conversions = has("f16c");
  if (has("avx512f") && has("avx512bw") && has("avx512dq") && has("avx512vl")) {
    target.vector_bytes = 64;
    target.vector_registers = 32;
    target.has_byte_dots = has("avx512vnni");
  } else if (has("avx2")) {
    target.vector_bytes = 32;
    target.has_byte_dots = has("avxvnni");
  }
  return target;
}

}  // namespace

bool Target::has_feature(std::string_view name) const {
  return (features + ",").find("+" + std::string(name) + ",") != std::string::npos;
}

Target named_target(std::string_view name) {
  const std::string x86 = "x86_64-unknown-linux-gnu";
  const std::string avx2 = "+avx2,+fma,+f16c";
  if (name == "sse2") return describe(x86, "x86-64", "");
  if (name == "avx2") return describe(x86, "x86-64-v3", avx2);
  if (name == "avxvnni") return describe(x86, "x86-64-v3", avx2 + ",+avxvnni");
  const std::string avx512 = avx2 + ",+avx512f,+avx512bw,+avx512dq,+avx512vl";
  if (name == "avx512") return describe(x86, "x86-64-v4", avx512);
  if (name == "avx512vnni") return describe(x86, "x86-64-v4", avx512 + ",+avx512vnni");
  const std::string arm = "aarch64-unknown-linux-gnu";
  if (name == "neon") return describe(arm, "generic", "+neon");
  if (name == "neondot") return describe(arm, "generic", "+neon,+dotprod");
  throw Error(ErrorKind::Invalid, "unknown CPU '" + std::string(name) +
                                      "'; the valid ones are sse2, avx2, avx512 and neon, and for "
                                      "int8 avxvnni, avx512vnni and neondot");
}

Target describe_host(std::string triple, std::string cpu, std::string features) {
  Target target = describe(std::move(triple), std::move(cpu), std::move(features));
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
