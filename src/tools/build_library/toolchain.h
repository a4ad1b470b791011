// The system's compiler driver and binary utilities. Only `firesteel build` uses them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/cleanup.h"

namespace firesteel::library {

// Works in a temporary folder, which goes when it does.
class Toolchain {
 public:
  // `driver` is a GCC or Clang. `remedy` says how to get it if it is missing.
  Toolchain(std::string driver, std::string remedy);
  Toolchain(const Toolchain&) = delete;
  Toolchain& operator=(const Toolchain&) = delete;

  // Such as "x86_64-linux-gnu".
  std::string machine() const;

  std::string path_of(std::string_view name) const;
  // Gives the path.
  std::string write(std::string_view name, std::string_view contents) const;

  // These give what the program printed, and throw if it fails. No shell is involved.
  std::string run_driver(std::vector<std::string> arguments) const;
  // `tool` is such as "objcopy": the one that belongs to the driver.
  std::string run_tool(const std::string& tool, std::vector<std::string> arguments) const;

 private:
  std::string run(const std::string& program, std::vector<std::string> arguments) const;

  std::string driver_;
  std::string remedy_;
  std::string folder_;
  std::optional<Cleanup> removal_;
};

}  // namespace firesteel::library
