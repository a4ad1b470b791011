#include "formats/zip.h"

#include <libdeflate.h>

#include <algorithm>
#include <limits>
#include <memory>

#include "runtime/tensor/tensors.h"
#include "support/message.h"

namespace firesteel::io {
namespace {

using U16 = std::uint16_t;
using U32 = std::uint32_t;
using U64 = std::uint64_t;

constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kEnd64 = "PK\6\6";
constexpr std::string_view kEnd64Locator = "PK\6\7";
constexpr U64 kLocalHeaderBytes = 30;
constexpr U64 kDirectoryEntryBytes = 46;
constexpr U64 kEndBytes = 22;
constexpr U64 kEnd64Bytes = 56;
constexpr U64 kEnd64LocatorBytes = 20;
// A 32-bit field with this value stands for one in the extra field with this tag.
constexpr U32 kSeeExtra = std::numeric_limits<U32>::max();
constexpr U16 kZip64Tag = 1;
constexpr U16 kDeflate = 8;
// No deflate stream expands by more.
constexpr U64 kMostExpansion = 1032;

constexpr std::string_view kDirectory = "the zip directory";

[[noreturn]] void corrupt(std::string_view detail) {
  refuse("the archive is cut short or corrupt: ", detail, ". Copy or write the file again");
}

Source record_at(const Source& source, U64 offset, U64 length, std::string_view signature) {
  Source record = source.part(offset, length, kDirectory);
  if (!record.bytes().starts_with(signature)) corrupt("a zip record lacks its signature");
  return record;
}

// The directory, and how many entries it has.
std::pair<Source, U64> find_directory(const Source& archive) {
  const std::string_view bytes = archive.bytes();
  // Only a comment, whose length has 16 bits, may follow the last record.
  const U64 tail = bytes.size() - std::min<U64>(bytes.size(), kEndBytes + 0xffff);
  const std::size_t found = bytes.substr(tail).rfind(kEnd);
  if (found == std::string_view::npos) corrupt("the zip directory at its end is missing");
  const U64 position = tail + found;
  const Source end = record_at(archive, position, kEndBytes, kEnd);
  if (position >= kEnd64LocatorBytes &&
      bytes.substr(position - kEnd64LocatorBytes).starts_with(kEnd64Locator)) {
    const auto offset = archive.read<U64>(position - kEnd64LocatorBytes + 8, kDirectory);
    const Source wide = record_at(archive, offset, kEnd64Bytes, kEnd64);
    return {
        archive.part(wide.read<U64>(48, kDirectory), wide.read<U64>(40, kDirectory), kDirectory),
        wide.read<U64>(32, kDirectory)};
  }
  return {archive.part(end.read<U32>(16, kDirectory), end.read<U32>(12, kDirectory), kDirectory),
          end.read<U16>(10, kDirectory)};
}

void read_wide_fields(const Source& extra, ZipEntry& entry) {
  for (U64 offset = 0; offset + 4 <= extra.bytes().size();) {
    const Source field =
        extra.part(offset + 4, extra.read<U16>(offset + 2, kDirectory), kDirectory);
    if (extra.read<U16>(offset, kDirectory) == kZip64Tag) {
      U64 next = 0;
      for (U64* value : {&entry.size, &entry.stored_size, &entry.header_offset}) {
        if (*value == kSeeExtra) *value = field.read<U64>(sizeof(U64) * next++, kDirectory);
      }
    }
    offset += 4 + field.bytes().size();
  }
}

Source inflate(const Source& stored, const ZipEntry& entry) {
  if (entry.size / kMostExpansion > entry.stored_size) {
    corrupt(concatenate(entry.name, " claims more bytes than its compressed form can hold"));
  }
  const auto memory = std::make_shared<Tensor>(
      Tensor::empty(DType::UInt8, {static_cast<std::int64_t>(entry.size)}));
  const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> decompressor(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!decompressor) throw std::bad_alloc();
  const auto loan = stored.borrow();
  if (libdeflate_deflate_decompress(decompressor.get(), stored.bytes().data(), entry.stored_size,
                                    memory->data(), entry.size, nullptr) != LIBDEFLATE_SUCCESS) {
    corrupt(concatenate(entry.name, " cannot be decompressed"));
  }
  return Source(bytes_of(*memory), memory);
}

U32 extend_checksum(U32 checksum, std::string_view bytes) {
  return bytes.empty() ? checksum : libdeflate_crc32(checksum, bytes.data(), bytes.size());
}

template <typename... Integers>
std::string little_endian(Integers... numbers) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
  return bytes;
}

}  // namespace

std::vector<ZipEntry> read_zip_directory(const Source& archive) {
  const auto [directory, count] = find_directory(archive);
  std::vector<ZipEntry> entries;
  for (U64 offset = 0; entries.size() < count;) {
    const Source record = record_at(directory, offset, kDirectoryEntryBytes, kDirectoryEntry);
    const auto field = [&](U64 position) { return record.read<U16>(position, kDirectory); };
    const Source name = directory.part(offset + kDirectoryEntryBytes, field(28), kDirectory);
    ZipEntry entry{.name = std::string(name.bytes()),
                   .size = record.read<U32>(24, kDirectory),
                   .stored_size = record.read<U32>(20, kDirectory),
                   .header_offset = record.read<U32>(42, kDirectory),
                   .checksum = record.read<U32>(16, kDirectory),
                   .deflated = field(10) == kDeflate};
    if ((field(8) & 1) != 0 || (field(10) != 0 && !entry.deflated)) {
      refuse(entry.name,
             " is encrypted, or compressed by a method other than deflate. Use the "
             "archive as it was first written");
    }
    offset += kDirectoryEntryBytes + field(28);
    read_wide_fields(directory.part(offset, field(30), kDirectory), entry);
    offset += field(30) + field(32);
    entries.push_back(std::move(entry));
  }
  return entries;
}

Source read_zip_entry(const Source& archive, const ZipEntry& entry) {
  const Source header = record_at(archive, entry.header_offset, kLocalHeaderBytes, kLocalHeader);
  const U64 start = entry.header_offset + kLocalHeaderBytes + header.read<U16>(26, entry.name) +
                    header.read<U16>(28, entry.name);
  Source contents = archive.part(start, entry.stored_size, entry.name);
  if (entry.deflated) contents = inflate(contents, entry);
  if (contents.bytes().size() != entry.size) corrupt(concatenate(entry.name, " has two sizes"));
  // PyTorch writes 0 after torch.serialization.set_crc32_options(False).
  if (entry.checksum != 0 && extend_checksum(0, contents.bytes()) != entry.checksum) {
    corrupt(concatenate("the checksum of ", entry.name, " is wrong"));
  }
  return contents;
}

// Every size and offset is written in its 64-bit form, as NumPy does.
void ZipWriter::add(std::string_view name, std::string_view head, std::string_view body) {
  constexpr U16 kVersion = 45;
  constexpr U16 kUtf8Names = 1 << 11;
  constexpr U16 kFirstOf1980 = 0x21;
  if (name.size() > std::numeric_limits<U16>::max()) refuse("a name is too long for a zip file");
  const U64 size = head.size() + body.size();
  const std::string common = little_endian(kVersion, kUtf8Names, U16{0}, U16{0}, kFirstOf1980,
                                           extend_checksum(extend_checksum(0, head), body),
                                           kSeeExtra, kSeeExtra, static_cast<U16>(name.size()));
  const std::string header = concatenate(kLocalHeader, common, little_endian(U16{20}), name,
                                         little_endian(kZip64Tag, U16{16}, size, size));
  directory_ += concatenate(kDirectoryEntry, little_endian(kVersion), common,
                            little_endian(U16{28}, U16{0}, U16{0}, U16{0}, U32{0}, kSeeExtra), name,
                            little_endian(kZip64Tag, U16{24}, size, size, offset_));
  for (const std::string_view part : {std::string_view(header), head, body}) file_.write(part);
  offset_ += header.size() + size;
  ++count_;
}

void ZipWriter::finish() {
  const U64 size = directory_.size();
  const auto count = static_cast<U16>(std::min<U64>(count_, 0xffff));
  file_.write(directory_);
  file_.write(
      concatenate(kEnd64,
                  little_endian(kEnd64Bytes - 12, U16{45}, U16{45}, U32{0}, U32{0}, count_, count_,
                                size, offset_),
                  kEnd64Locator, little_endian(U32{0}, offset_ + size, U32{1}), kEnd,
                  little_endian(U16{0}, U16{0}, count, count, kSeeExtra, kSeeExtra, U16{0})));
}

}  // namespace firesteel::io
