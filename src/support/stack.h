#pragma once

#include <functional>

namespace firesteel {

// Reading and compiling recurse, and LLVM's frames are large. If the caller's stack is small, this
// waits while `action` runs on a thread with a larger one. What it throws is passed on.
void with_large_stack(const std::function<void()>& action);

}  // namespace firesteel
