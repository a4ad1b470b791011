#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/BLAKE3.h>
#include <llvm/TargetParser/Host.h>

#include <algorithm>

#include "backends/llvm/codegen.h"

namespace firesteel::codegen {

Target detect_host() {
  std::vector<std::string> features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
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
