// All that decides a kernel's code. Kernels with equal identities can share theirs, whichever
// buffers and faults they refer to: those count by their positions in the signature.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ir/loop/kernel.h"

namespace firesteel::loop {

// The kernel's fields in a fixed order, each in the list for its type.
struct Identity {
  std::vector<std::uint64_t> words;
  Shape sizes;
  Attributes attributes;  // Of a product or an attention.

  bool operator==(const Identity&) const = default;

  struct Hash {
    std::size_t operator()(const Identity& identity) const;
  };
};

Identity identity_of(const Kernel& kernel, const Program& program);

}  // namespace firesteel::loop
