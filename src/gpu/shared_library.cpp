#include "gpu/shared_library.h"

#include <dlfcn.h>

#include "support/text.h"

namespace firesteel::gpu {

SharedLibrary::SharedLibrary(const char* symbol, std::initializer_list<const char*> files) {
  if (symbol != nullptr && dlsym(RTLD_DEFAULT, symbol) != nullptr) {
    handle_ = RTLD_DEFAULT;
    is_open_ = true;
  }
  for (const char* const file : files) {
    if (is_open_) break;
    handle_ = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    is_open_ = handle_ != nullptr;
    problem_ = is_open_ ? "" : dlerror();
  }
}

void* SharedLibrary::find(const char* symbol) {
  if (!is_open_) return nullptr;
  void* const address = dlsym(handle_, symbol);
  if (address == nullptr && problem_.empty()) problem_ = text("it lacks {}", symbol);
  return address;
}

}  // namespace firesteel::gpu
