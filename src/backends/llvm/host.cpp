#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/BLAKE3.h>
#include <llvm/TargetParser/Host.h>

#include <algorithm>
#include <utility>

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

#include "backends/llvm/codegen.h"

namespace firesteel::codegen {

Target detect_host() {
  llvm::StringMap<bool> found = llvm::sys::getHostCPUFeatures();
#ifdef __aarch64__
  // LLVM does not look for these on Linux.
  found["dotprod"] = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  found["i8mm"] = (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
  found["bf16"] = (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
#endif
  std::vector<std::string> features;
  for (const auto& feature : std::as_const(found)) {
    features.push_back((feature.second ? "+" : "-") + feature.first().str());
  }
  std::ranges::sort(features);
  return describe_host(llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(),
                       llvm::join(features, ","));
}

std::string build_identity() { return LLVM_VERSION_STRING " " FIRESTEEL_BACKEND_DIGEST; }

std::string hash_bytes(std::string_view bytes) {
  return llvm::toHex(llvm::BLAKE3::hash(llvm::arrayRefFromStringRef(bytes)), true);
}

}  // namespace firesteel::codegen
