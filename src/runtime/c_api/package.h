// What a built library knows of its model, as bytes. They are written and read by one release, so
// unlike the weights they have no version.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/c_api/check.h"
#include "runtime/c_api/weights_file.h"
#include "runtime/executable/model.h"

namespace firesteel::runtime {

struct Variant {
  std::string cpu;            // One of kCpuNames.
  Code code;                  // Its steps have no functions.
  Plan rounding;              // For a quantised library that is given floats.
  std::vector<Check> checks;  // Of its dot instructions.
};

struct Package {
  Signature signature;
  std::vector<Variant> variants;  // The fastest first.
  bool single_threaded = false;
  Quantization quantization;
};

std::string encode(const Package& package);
Package decode(std::string_view bytes);

// How the library's generated C source hands both over, as the symbol firesteel_embedded.
struct Embedded {
  const char* package;
  std::size_t package_bytes;
  // For each step of each variant, those of `main`, then `prepare`, then `rounding`, then the
  // same two of each check.
  const runtime::KernelFunction* functions;
};

}  // namespace firesteel::runtime
