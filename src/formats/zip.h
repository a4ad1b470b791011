// Zip archives, the container of .pt2 and .npz files.
//
// The directory is read here because weights are used where they lie in the mapped file: libzip
// does not say where that is, and Debian's minizip misreads the sizes of zip64 entries.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/output_file.h"
#include "formats/source.h"

namespace firesteel::io {

struct ZipEntry {
  std::string name;
  std::uint64_t size = 0;
  std::uint64_t stored_size = 0;
  std::uint64_t header_offset = 0;
  std::uint32_t checksum = 0;
  bool deflated = false;
};

std::vector<ZipEntry> read_zip_directory(const Source& archive);

// The contents, in place unless they are compressed. Throws if their checksum is wrong.
Source read_zip_entry(const Source& archive, const ZipEntry& entry);

// Writes an archive without compression.
class ZipWriter {
 public:
  explicit ZipWriter(OutputFile& file) : file_(file) {}

  // The contents are `head` and then `body`.
  void add(std::string_view name, std::string_view head, std::string_view body = {});
  void finish();

 private:
  OutputFile& file_;
  std::string directory_;
  std::uint64_t count_ = 0;
  std::uint64_t offset_ = 0;
};

}  // namespace firesteel::io
