// The options of torch.compile, firesteel.load, the command and C++. Each of those spells some of
// them its own way, and hands them to `read_options` by name.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <variant>

#include "compiler/backends.h"
#include "passes/rewrite/rounding.h"

namespace firesteel {

struct Options {
  // From the environment.
  std::shared_ptr<const Backend> backend = host_backend();
  std::string cache_directory;  // For machine code. Nothing is cached if it is empty.

  // From whoever compiles.
  int compile_threads = 1;
  bool keep_details = false;  // For a report.

  // From the user, by name.
  bool autotune = false;  // Times several schedules, on as many threads as compile.
  bool freeze = false;
  bool quantize = false;
  int weight_bits = 8;  // With `quantize`.
  Rounding rounding = Rounding::Exact;
  bool fallback = true;
  bool check = false;
  std::string autodiff = "firesteel";
  std::string device = "cpu";  // Or "cuda". Each front end then asks for a GPU's back end.
};

// None, a truth value or a word.
using OptionValue = std::variant<std::monostate, bool, std::string>;
using NamedOptions = std::map<std::string, OptionValue>;

// Throws an Error that says what is valid, for an unknown name, a bad value or a conflict.
Options read_options(const NamedOptions& named);

// `options` with what FIRESTEEL_CPU and FIRESTEEL_CACHE_DIR ask for now.
Options with_environment(Options options);

}  // namespace firesteel
