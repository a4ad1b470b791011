#pragma once

#include <string>

#include "ir/loop/kernel.h"

namespace firesteel::loop {

// Buffers and faults are numbered as in the kernel's signature.
std::string to_string(const Kernel& kernel, const Program& program);
std::string to_string(const Program& program);

// Such as "input0" or "temporary12".
std::string name_of_buffer(const std::vector<Buffer>& buffers, int id);
// Such as "product_128x3072x768".
std::string name_of(const Kernel& kernel);

}  // namespace firesteel::loop
