#pragma once

#include <string>

#include "ir/loop/kernel.h"

namespace firesteel::loop {

// Everything that decides the kernel's code, with buffers and faults numbered as in its signature.
// Kernels with equal text can share their code.
std::string to_string(const Kernel& kernel, const Program& program);
std::string to_string(const Program& program);

// Such as "product_128x3072x768".
std::string name_of(const Kernel& kernel);

}  // namespace firesteel::loop
