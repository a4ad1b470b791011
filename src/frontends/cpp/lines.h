// The caller's lines, in messages and as keys.
#pragma once

#include <cstdint>
#include <string>

#include "firesteel/tensor_api.h"
#include "support/hash.h"
#include "support/text.h"

namespace firesteel::cpp {

using tensor_api::Access;
using tensor_api::Here;
using tensor_api::SymInt;

inline std::string to_string(Here here) {
  return here.line == 0 ? here.file : text("{}:{}", here.file, here.line);
}

inline std::uint64_t key_of(Here here) {
  return mix(reinterpret_cast<std::uintptr_t>(here.file), here.line);
}

}  // namespace firesteel::cpp
