#pragma once

#include <string>
#include <string_view>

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

 private:
  [[noreturn]] void report_failure() const;

  std::string path_;
  std::string draft_;  // Empty if there is none to rename or remove.
  int file_ = -1;
};

}  // namespace firesteel::io
