#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "support/cleanup.h"

namespace firesteel::io {

// A file that takes the place of `path` only when it is committed, so that a failure leaves what
// was there. A device or pipe, such as /dev/stdout, is written directly.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path, bool executable = false);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  // Throws if `path` could not be written, and changes nothing.
  static void check(const std::string& path);

  void write(std::string_view bytes);
  void commit();
  // A signal cannot come between them.
  static void commit_all(std::deque<OutputFile>& files);

 private:
  [[noreturn]] void report_failure() const;

  std::string path_;
  std::string draft_;  // Empty if the file is written directly.
  std::optional<Cleanup> removal_;
  int file_ = -1;
};

}  // namespace firesteel::io
