#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "support/error.h"

// Defines libFuzzer's entry point. Refusing the bytes is fine; any other exception is a finding.
#define FIRESTEEL_FUZZER(function)                                                    \
  extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) { \
    try {                                                                             \
      function(std::string_view(reinterpret_cast<const char*>(data), size));          \
    } catch (const firesteel::Error&) {                                               \
      return 0;                                                                       \
    }                                                                                 \
    return 0;                                                                         \
  }
