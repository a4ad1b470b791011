// What the command line asks for.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "compiler/options.h"

namespace firesteel::cli {

enum class Command : std::uint8_t { Run, Inspect, Bench, Explain, Build };

struct Request {
  Command command = Command::Run;
  std::string model;
  int threads = 0;
  bool json = false;
  Options options;

  std::vector<std::string> inputs;              // Of run, bench and explain: FILE or NAME=FILE.
  std::vector<std::string> outputs;             // Of run, likewise.
  std::vector<std::string> operator_libraries;  // Of run, bench and explain.

  bool list_weights = false;

  std::vector<std::string> sizes;  // Of bench and explain: SYMBOL=VALUE.
  int runs = 0;
  std::string html;  // These two are of explain.
  std::vector<std::string> inside;

  std::string folder;  // This and the rest are of build.
  std::string name;
  std::string emit = "shared";
  std::vector<std::string> cpus;
  std::string gpu;
  std::string linker;
  bool single_threaded = false;
};

// A mistake on the command line itself, for which the exit status is 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Nothing if --help or --version was asked for, and has been printed.
std::optional<Request> parse_command_line(int count, const char* const* words);

}  // namespace firesteel::cli
