#include "formats/safetensors.h"

#include <algorithm>
#include <array>
#include <utility>

#include "formats/file_kind.h"
#include "formats/json.h"
#include "support/message.h"

namespace firesteel::io {
namespace {

// In the order of DType. The format has no complex128, so only Firesteel reads our name for it.
constexpr std::array<std::string_view, 12> kSafetensorsDTypes = {
    "BOOL", "U8", "I8", "I16", "I32", "I64", "F16", "BF16", "F32", "F64", "C64", "C128"};
constexpr const char* kMetadataKey = "__metadata__";

SafetensorsEntry read_entry(const std::string& name, const Json& description, const Source& data) {
  const std::string& spelling = as_string(description.at("dtype"));
  const auto* const known = std::ranges::find(kSafetensorsDTypes, spelling);
  if (known == kSafetensorsDTypes.end()) {
    refuse("the tensor '", name, "' has the dtype ", spelling,
           ", which is not supported; save it as a signed integer or float of 16 bits or more");
  }
  SafetensorsEntry entry{name, static_cast<DType>(known - kSafetensorsDTypes.begin())};
  for (const Json& size : as_array(description.at("shape")))
    entry.shape.push_back(as_integer(size));
  const std::int64_t bytes = checked_byte_count(entry.dtype, entry.shape);
  const Json::array_t& offsets = as_array(description.at("data_offsets"));
  if (offsets.size() != 2 || as_integer(offsets[0]) < 0 || as_integer(offsets[1]) < 0 ||
      as_integer(offsets[1]) - as_integer(offsets[0]) != bytes) {
    refuse("it is corrupt: the offsets of '", name, "' do not fit ", entry.dtype, entry.shape);
  }
  entry.data = data.part(as_integer(offsets[0]), bytes, concatenate("the tensor '", name, "'"));
  return entry;
}

}  // namespace

Safetensors read_safetensors(const Source& source, const NameFilter& is_wanted) {
  constexpr std::size_t kStart = sizeof(std::uint64_t);
  const FileKind kind = identify_file(source.bytes());
  if (kind.family != FileKind::Family::Safetensors) {
    refuse("it is ", kind.name, ", not a safetensors file");
  }
  const auto length = source.read<std::uint64_t>(0, "the header's length");
  const Json header = parse_json(source.part(kStart, length, "the header").bytes());
  const Source data =
      source.part(kStart + length, source.bytes().size() - kStart - length, "the data");
  Safetensors contents;
  for (const auto& [name, description] : as_object(header)) {
    if (name != kMetadataKey) {
      if (is_wanted && !is_wanted(name)) continue;
      contents.entries.push_back(read_entry(name, description, data));
    } else if (!description.is_null()) {
      for (const auto& [key, value] : as_object(description))
        contents.metadata[key] = as_string(value);
    }
  }
  return contents;
}

std::string safetensors_header(const Safetensors& contents) {
  Json members = Json::object();
  if (!contents.metadata.empty()) members[kMetadataKey] = contents.metadata;
  std::int64_t end = 0;
  for (const SafetensorsEntry& entry : contents.entries) {
    const std::int64_t start =
        std::exchange(end, end + checked_byte_count(entry.dtype, entry.shape));
    members[entry.name] = {{"dtype", kSafetensorsDTypes[static_cast<int>(entry.dtype)]},
                           {"shape", entry.shape},
                           {"data_offsets", {start, end}}};
  }
  std::string header(sizeof(std::uint64_t), '\0');
  header += dump(members);
  // The elements start on a cache line.
  constexpr std::size_t kLine = 64;
  header.resize((header.size() + kLine - 1) / kLine * kLine, ' ');
  const std::uint64_t length = header.size() - sizeof length;
  std::memcpy(header.data(), &length, sizeof length);
  return header;
}

}  // namespace firesteel::io
