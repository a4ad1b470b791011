#include "formats/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "support/message.h"

namespace firesteel::io {

OutputFile::OutputFile(const std::string& path, bool executable) : path_(path) {
  struct stat existing = {};
  const bool exists = stat(path.c_str(), &existing) == 0;
  if (exists && !S_ISREG(existing.st_mode)) {
    file_ = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (file_ < 0) report_failure();
    return;
  }
  // A link is followed, not replaced.
  if (std::string real(PATH_MAX, '\0'); exists && realpath(path.c_str(), real.data()) != nullptr) {
    path_ = real.substr(0, real.find('\0'));
  }
  if (exists && access(path_.c_str(), W_OK) != 0) report_failure();
  const std::string folder = path_.substr(0, path_.rfind('/') + 1);
  const auto deferred = defer_signals();
  for (int attempt = 0; file_ < 0; ++attempt) {
    draft_ = concatenate(folder, ".firesteel-", getpid(), "-", attempt);
    file_ = open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, executable ? 0777 : 0666);
    if (file_ < 0 && errno != EEXIST) report_failure();
  }
  removal_.emplace([this] { unlink(draft_.c_str()); });
  if (exists) fchmod(file_, existing.st_mode & ACCESSPERMS);
}

OutputFile::~OutputFile() {
  if (file_ >= 0) close(file_);
}

void OutputFile::check(const std::string& path) {
  // Closing a pipe would end its reader.
  struct stat existing = {};
  if (stat(path.c_str(), &existing) == 0 && S_ISFIFO(existing.st_mode)) return;
  const OutputFile trial(path);
}

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) report_failure();
    if (count > 0) bytes.remove_prefix(count);
  }
}

void OutputFile::commit() {
  if (close(std::exchange(file_, -1)) != 0) report_failure();
  if (draft_.empty()) return;
  if (std::rename(draft_.c_str(), path_.c_str()) != 0) report_failure();
  removal_->cancel();
}

void OutputFile::commit_all(std::deque<OutputFile>& files) {
  const auto deferred = defer_signals();
  for (OutputFile& file : files) file.commit();
}

void OutputFile::report_failure() const {
  refuse("cannot write ", path_, ": ", std::strerror(errno));
}

}  // namespace firesteel::io
