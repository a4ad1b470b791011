#include "compiler/disk_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <random>
#include <string_view>
#include <utility>

#include "backends/llvm/codegen.h"
#include "support/cleanup.h"
#include "support/text.h"

namespace firesteel {
namespace {

// An entry is a checksum, then the length and the bytes of each part.
constexpr std::size_t kChecksumBytes = 64;
// The folder may hold the user's own files too. Only those with this ending are ever removed.
constexpr std::string_view kEnding = ".firesteel-code";

class File {
 public:
  explicit File(int descriptor) : descriptor_(descriptor) {}
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  int get() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }

  // Its status, if it is open and only the user can change it.
  std::optional<struct stat> private_status() const {
    struct stat status = {};
    if (descriptor_ < 0 || fstat(descriptor_, &status) != 0) return std::nullopt;
    if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) return {};
    return status;
  }

  // Calls ::read or ::write until all of `bytes` has passed.
  template <typename Transfer>
  bool transfer_all(Transfer transfer, std::string& bytes) const {
    for (std::size_t done = 0; done < bytes.size();) {
      const ssize_t count = transfer(descriptor_, bytes.data() + done, bytes.size() - done);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return false;
      done += count;
    }
    return true;
  }

 private:
  int descriptor_;
};

// Covers the key, so that an entry under the wrong name is refused too.
std::string checksum(const std::string& key, std::string_view contents) {
  return digest(key + digest(contents));
}

std::optional<std::vector<std::string>> split_parts(std::string_view contents) {
  std::vector<std::string> parts;
  while (!contents.empty()) {
    std::uint64_t length = 0;
    if (contents.size() < sizeof length) return std::nullopt;
    std::memcpy(&length, contents.data(), sizeof length);
    contents.remove_prefix(sizeof length);
    if (contents.size() < length) return std::nullopt;
    parts.emplace_back(contents.substr(0, length));
    contents.remove_prefix(length);
  }
  return parts;
}

}  // namespace

std::string digest(std::string_view bytes) { return codegen::hash_bytes(bytes); }

DiskCache::DiskCache(const std::string& directory, std::int64_t capacity_bytes)
    : capacity_bytes_(capacity_bytes) {
  if (directory.empty()) return;
  for (std::size_t end = 0; end != std::string::npos;) {
    end = directory.find('/', end + 1);
    mkdir(directory.substr(0, end).c_str(), S_IRWXU);
  }
  File folder(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.private_status()) folder_ = folder.release();
}

DiskCache::~DiskCache() {
  if (is_usable()) close(folder_);
}

std::optional<std::vector<std::string>> DiskCache::read(const std::string& key) const {
  if (!is_usable()) return std::nullopt;
  const File file(openat(folder_, (key + std::string(kEnding)).c_str(),
                         O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  const std::optional<struct stat> status = file.private_status();
  if (!status || !S_ISREG(status->st_mode) || status->st_size > capacity_bytes_) return {};
  std::string entry(status->st_size, '\0');
  if (entry.size() < kChecksumBytes || !file.transfer_all(::read, entry)) return std::nullopt;
  const std::string_view contents = std::string_view(entry).substr(kChecksumBytes);
  if (!entry.starts_with(checksum(key, contents))) return std::nullopt;
  futimens(file.get(), nullptr);  // The time of change stands for the time of last use.
  return split_parts(contents);
}

void DiskCache::write(const std::string& key, std::span<const std::string> parts) const {
  if (!is_usable()) return;
  std::string entry;
  for (const std::string& part : parts) {
    const std::uint64_t length = part.size();
    entry.append(reinterpret_cast<const char*>(&length), sizeof length).append(part);
  }
  entry.insert(0, checksum(key, entry));
  if (std::ssize(entry) > capacity_bytes_) return;

  // A draft that a killed process leaves behind has the same ending, and so ages out.
  const auto deferred = defer_signals();
  const std::string draft = text("{}.{}.{:x}{}", key, getpid(), std::random_device()(), kEnding);
  const File file(
      openat(folder_, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (file.get() < 0) return;
  // No fsync: after a crash the checksum tells a torn entry from a whole one.
  if (!file.transfer_all(::write, entry) ||
      renameat(folder_, draft.c_str(), folder_, (key + std::string(kEnding)).c_str()) != 0) {
    unlinkat(folder_, draft.c_str(), 0);
    return;
  }
  // Listing a full folder takes longer than compiling a small graph. So it is done by chance, about
  // once for each 1/64 of the capacity that is written, however many processes write.
  constexpr std::int64_t kChecksPerCapacity = 64;
  constexpr std::int64_t kBlockBytes = 4096;
  const std::int64_t interval = std::max<std::int64_t>(capacity_bytes_ / kChecksPerCapacity, 1);
  if (std::random_device()() % interval < std::max(std::ssize(entry), kBlockBytes)) evict();
}

void DiskCache::evict() const {
  File folder(openat(folder_, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(fdopendir(folder.get()), closedir);
  if (!listing) return;
  folder.release();
  struct Entry {
    std::pair<std::int64_t, std::int64_t> used;
    std::int64_t bytes;
    std::string name;
  };
  std::vector<Entry> entries;
  std::int64_t total = 0;
  while (const dirent* const found = readdir(listing.get())) {
    struct stat status = {};
    if (!std::string_view(found->d_name).ends_with(kEnding) ||
        fstatat(folder_, found->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) {
      continue;
    }
    entries.push_back(
        {{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, status.st_size, found->d_name});
    total += status.st_size;
  }
  std::ranges::sort(entries, {}, &Entry::used);
  for (const Entry& entry : entries) {
    if (total <= capacity_bytes_) break;
    unlinkat(folder_, entry.name.c_str(), 0);
    total -= entry.bytes;
  }
}

}  // namespace firesteel
