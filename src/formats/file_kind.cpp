#include "formats/file_kind.h"

#include <algorithm>
#include <array>

namespace firesteel::io {
namespace {

using namespace std::string_view_literals;
using Family = FileKind::Family;

struct MagicNumber {
  std::size_t offset;
  std::string_view bytes;
  FileKind kind;
};

constexpr std::array<MagicNumber, 28> kMagicNumbers = {{
    {0, "\x93NUMPY", {Family::Npy, "a NumPy array"}},
    {0, "PK\3\4", {Family::Zip, "a zip archive"}},
    {0, "PK\5\6", {Family::Zip, "a zip archive"}},
    {0, "GGUF", {Family::Model, "a GGUF file"}},
    {0, "lmgg", {Family::Model, "a GGML file"}},
    {0, "tjgg", {Family::Model, "a GGML file"}},
    {0, "\x89HDF\r\n", {Family::Model, "an HDF5 file"}},
    {4, "TFL3", {Family::Model, "a TensorFlow Lite model"}},
    {4, "ET1", {Family::Model, "an ExecuTorch program"}},
    {4, "ORTM", {Family::Model, "an ONNX Runtime model"}},
    {0, "\x1f\x8b\x08", {Family::Packed, "compressed with gzip"}},
    {4, "1AY&SY", {Family::Packed, "compressed with bzip2"}},
    {0, "\3757zXZ", {Family::Packed, "compressed with xz"}},
    {0, "\x28\xb5\x2f\xfd", {Family::Packed, "compressed with zstd"}},
    {0, "7z\xbc\xaf", {Family::Packed, "a 7-Zip archive"}},
    {257, "ustar", {Family::Packed, "a tar archive"}},
    {0, "version https://git-lfs", {Family::LfsPointer, "a Git LFS pointer"}},
    {0, "<?xml", {Family::Other, "an XML file"}},
    {0, "\177ELF", {Family::Other, "a program or library"}},
    {0, "\x89PNG", {Family::Other, "a PNG image"}},
    {0, "\xff\xd8\xff", {Family::Other, "a JPEG image"}},
    {0, "GIF8", {Family::Other, "a GIF image"}},
    {8, "WEBP", {Family::Other, "a WebP image"}},
    {8, "WAVE", {Family::Other, "a WAV recording"}},
    {0, "PAR1", {Family::Other, "a Parquet table"}},
    {0, "ARROW1", {Family::Other, "an Arrow table"}},
    {0, "MATLAB", {Family::Other, "a MATLAB file"}},
    {0, "%PDF", {Family::Other, "a PDF document"}},
}};

bool has_at(std::string_view bytes, std::size_t offset, std::string_view part) {
  return bytes.substr(std::min(offset, bytes.size())).starts_with(part);
}

bool is_pickle(std::string_view bytes) {
  return bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
}

// A protocol buffer whose first field is a small ir_version, and whose next is a string or message.
bool is_onnx(std::string_view bytes) {
  constexpr std::string_view kLaterFields = "\x12\x1a\x22\x28\x32\x3a\x42";
  return bytes.size() > 2 && bytes[0] == 0x08 && bytes[1] > 0 && bytes[1] < 0x20 &&
         kLaterFields.find(bytes[2]) != std::string_view::npos;
}

bool is_text(std::string_view bytes) {
  return std::ranges::all_of(bytes.substr(0, 200), [](unsigned char byte) {
    return (byte >= ' ' && byte != 0xff) || byte == '\t' || byte == '\n' || byte == '\r';
  });
}

}  // namespace

FileKind identify_file(std::string_view bytes) {
  constexpr FileKind kSafetensors = {Family::Safetensors, "a safetensors file"};
  if (bytes.empty()) return {Family::Other, "empty"};
  // It starts with the length of its header, whose low bytes may look like any magic number.
  if (has_at(bytes, 4, "\0\0\0\0{"sv)) return kSafetensors;
  for (const auto& [offset, magic, kind] : kMagicNumbers) {
    if (has_at(bytes, offset, magic)) return kind;
  }
  if (is_pickle(bytes)) {
    return {Family::Pickle,
            "a pickle, such as an old torch.save checkpoint (which Firesteel never reads)"};
  }
  if (is_onnx(bytes)) return {Family::Model, "an ONNX model or a like protocol buffer"};
  if (is_text(bytes)) {
    return has_at(bytes, bytes.find_first_not_of(" \t\r\n"), "<")
               ? FileKind{Family::WebPage, "a web page"}
               : FileKind{Family::Other, "a text file"};
  }
  // With a length that is damaged.
  if (has_at(bytes, 8, "{\"") || has_at(bytes, 8, "{}")) return kSafetensors;
  return {Family::Other, "of a format that Firesteel does not know"};
}

}  // namespace firesteel::io
