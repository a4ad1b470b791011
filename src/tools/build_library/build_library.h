// A library is the model's kernels, the runtime and a description that ties them together, linked
// into one object file in which only the C interface is global.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "frontends/exported/exported_model.h"

namespace firesteel::library {

struct BuildOptions {
  std::string folder;
  std::string name;               // A C identifier.
  std::string kind = "shared";    // Or "static", or "object".
  std::vector<std::string> cpus;  // Words for choose_cpus.
  std::string linker;             // Empty for the usual one.
  bool single_threaded = false;
  int compile_threads = 1;
  exported::Progress progress = [](std::string_view) {};
};

struct Built {
  struct File {
    std::string role;  // "library", "header" or "weights".
    std::string path;
    std::int64_t bytes = 0;
  };
  std::vector<File> files;
  std::vector<std::string> cpus;
};

// No file is replaced until all are written.
Built build_library(exported::ExportedModel& exported, const BuildOptions& options);

}  // namespace firesteel::library
