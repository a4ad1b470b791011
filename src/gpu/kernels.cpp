#include "gpu/kernels.h"

#include <array>

#include "support/text.h"

namespace firesteel::gpu {
namespace {

Resource load(const std::string& ptx, Gpu& gpu) {
  std::array<char, 2048> log{};
  std::array options = {Driver::kErrorLog, Driver::kErrorLogBytes};
  // A number is given in the place of a pointer.
  std::array<void*, 2> values = {log.data(), reinterpret_cast<void*>(log.size() - 1)};
  void* module = nullptr;
  const int status =
      driver().load_module(&module, ptx.c_str(), options.size(), options.data(), values.data());
  if (status != 0 && log[0] != '\0') {
    fail(ErrorKind::Internal, "the CUDA driver refuses a kernel: {}", log.data());
  }
  if (status != 0) fail_in_driver(driver().load_module.name(), status);
  return gpu.own(module, driver().unload_module);
}

}  // namespace

Kernels::Kernels(const runtime::Plan& plan, Gpu& gpu)
    : gpu_(&gpu), texts_(std::static_pointer_cast<const Ptx>(plan.code)) {
  if (!texts_) return;
  constexpr std::string_view kEntry = ".visible .entry ";
  modules_.resize(texts_->size());
  for (std::size_t i = 0; i < texts_->size(); ++i) {
    std::string_view rest = (*texts_)[i];
    for (std::size_t at = rest.find(kEntry); at != std::string_view::npos; at = rest.find(kEntry)) {
      rest.remove_prefix(at + kEntry.size());
      entries_[rest.substr(0, rest.find('('))] = {i};
    }
  }
}

void* Kernels::find(const runtime::DeviceStep::Grid& grid) {
  const auto found = entries_.find(grid.symbol);
  if (found == entries_.end()) fail(ErrorKind::Internal, "no PTX has the kernel {}", grid.symbol);
  Entry& entry = found->second;
  if (entry.function != nullptr) return entry.function;

  Resource& module = modules_[entry.text];
  if (!module) module = load((*texts_)[entry.text], *gpu_);
  void* function = nullptr;
  checked(driver().get_function, &function, module.get(), grid.symbol.c_str());
  if (grid.shared_bytes > 0) {
    checked(driver().set_function_attribute, function, Driver::kDynamicSharedBytes,
            grid.shared_bytes);
  }
  return entry.function = function;
}

}  // namespace firesteel::gpu
