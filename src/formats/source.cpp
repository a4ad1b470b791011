#include "formats/source.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <vector>

#include "support/message.h"

namespace firesteel::io {

static_assert(std::endian::native == std::endian::little);

struct Source::Mapping {
  Mapping() = default;
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    if (address != MAP_FAILED) munmap(address, status.st_size);
    if (file >= 0) close(file);
  }

  int file = -1;
  struct stat status = {};
  void* address = MAP_FAILED;
};

namespace {

// A device such as /dev/zero never ends.
constexpr std::size_t kMostStreamedBytes = std::size_t{1} << 30;

// Built libraries run on glibc 2.28, which has no function fstat.
bool read_status(int file, struct stat& status) { return syscall(SYS_fstat, file, &status) == 0; }

Source read_stream(int file) {
  const auto bytes = std::make_shared<std::string>();
  std::vector<char> block(1 << 16);  // The caller's stack may be no larger.
  while (const ssize_t count = ::read(file, block.data(), block.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) refuse("cannot read it: ", std::strerror(errno));
    if (bytes->size() + count > kMostStreamedBytes) {
      refuse("a pipe or device may give at most 1 GiB; use a regular file");
    }
    bytes->append(block.data(), count);
  }
  return Source(*bytes, bytes);
}

}  // namespace

Source Source::open(const std::string& path) {
  const auto mapping = std::make_shared<Mapping>();
  mapping->file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (mapping->file < 0 || !read_status(mapping->file, mapping->status)) {
    refuse("cannot open it: ", std::strerror(errno));
  }
  if (S_ISDIR(mapping->status.st_mode)) refuse("it is a folder, not a file");
  const std::size_t size = mapping->status.st_size;
  if (!S_ISREG(mapping->status.st_mode) || size == 0) return read_stream(mapping->file);
  mapping->address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, mapping->file, 0);
  if (mapping->address == MAP_FAILED) refuse("cannot map it: ", std::strerror(errno));
  Source source({static_cast<const char*>(mapping->address), size}, mapping);
  source.mapping_ = mapping.get();
  return source;
}

Source Source::part(std::uint64_t offset, std::uint64_t length, std::string_view what) const {
  if (offset > bytes_.size() || length > bytes_.size() - offset) {
    refuse("it is cut short or corrupt: ", what, " needs ", length, " bytes at offset ", offset,
           ", but there are ", bytes_.size(), " in all. Copy or write the file again");
  }
  Source part = *this;
  part.bytes_ = bytes_.substr(offset, length);
  return part;
}

std::shared_ptr<const void> Source::borrow() const {
  if (mapping_ == nullptr) return owner_;
  const auto release = [owner = owner_, length = bytes_.size()](const char* start) {
    // Reading one page maps its neighbours too, up to this far before it.
    constexpr std::uintptr_t kFaultAround = 64 << 10;
    const auto* const first = static_cast<char*>(static_cast<const Mapping*>(owner.get())->address);
    const std::size_t lead = (start - first) % kFaultAround;
    madvise(const_cast<char*>(start - lead), lead + length, MADV_DONTNEED);
  };
  return std::shared_ptr<const char>(bytes_.data(), release);
}

void Source::require_unchanged() const {
  if (mapping_ == nullptr) return;
  const struct stat& then = mapping_->status;
  struct stat now = {};
  if (!read_status(mapping_->file, now) || now.st_size != then.st_size ||
      now.st_mtim.tv_sec != then.st_mtim.tv_sec || now.st_mtim.tv_nsec != then.st_mtim.tv_nsec) {
    refuse("the file was written after it was opened; load it again");
  }
}

}  // namespace firesteel::io
