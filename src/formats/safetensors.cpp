#include "formats/safetensors.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "formats/file_kind.h"
#include "formats/json.h"
#include "support/message.h"

namespace firesteel::io {
namespace {

// In the order of DType.
constexpr std::array<std::string_view, 10> kSafetensorsDTypes = {
    "BOOL", "U8", "I8", "I16", "I32", "I64", "F16", "BF16", "F32", "F64"};
constexpr std::string_view kMetadataKey = "__metadata__";

SafetensorsEntry read_entry(const std::string& name, const Json& description, const Source& data) {
  const std::string& spelling = description["dtype"].string();
  const auto* const known = std::ranges::find(kSafetensorsDTypes, spelling);
  if (known == kSafetensorsDTypes.end()) {
    refuse("the tensor '", name, "' has the dtype ", spelling,
           ", which is not supported; save it as a signed integer or float of 16 bits or more");
  }
  SafetensorsEntry entry{name, static_cast<DType>(known - kSafetensorsDTypes.begin())};
  for (const Json& size : description["shape"].array()) entry.shape.push_back(size.integer());
  const std::int64_t bytes = checked_byte_count(entry.dtype, entry.shape);
  const Json::Array& offsets = description["data_offsets"].array();
  if (offsets.size() != 2 || offsets[0].integer() < 0 || offsets[1].integer() < 0 ||
      offsets[1].integer() - offsets[0].integer() != bytes) {
    refuse("it is corrupt: the offsets of '", name, "' do not fit ", entry.dtype, entry.shape);
  }
  entry.data = data.part(offsets[0].integer(), bytes, concatenate("the tensor '", name, "'"));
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
  std::set<std::string_view> names;
  for (const auto& [name, description] : header.object()) {
    if (!names.insert(name).second) refuse("it is corrupt: it names '", name, "' twice");
    if (name != kMetadataKey) {
      if (is_wanted && !is_wanted(name)) continue;
      contents.entries.push_back(read_entry(name, description, data));
    } else if (!description.is<std::monostate>()) {
      for (const auto& [key, value] : description.object()) contents.metadata[key] = value.string();
    }
  }
  return contents;
}

std::string safetensors_header(const Safetensors& contents) {
  Json::Object members;
  for (const auto& [key, value] : contents.metadata) members.emplace_back(key, Json{value});
  if (!members.empty()) members = {{std::string(kMetadataKey), {members}}};
  std::int64_t end = 0;
  for (const SafetensorsEntry& entry : contents.entries) {
    const std::int64_t start =
        std::exchange(end, end + checked_byte_count(entry.dtype, entry.shape));
    Json::Array shape;
    for (const std::int64_t size : entry.shape) shape.push_back({size});
    const std::string dtype(kSafetensorsDTypes[static_cast<int>(entry.dtype)]);
    members.emplace_back(entry.name,
                         Json{Json::Object{{"dtype", {dtype}},
                                           {"shape", {shape}},
                                           {"data_offsets", {Json::Array{{start}, {end}}}}}});
  }
  std::string header(sizeof(std::uint64_t), '\0');
  header += to_string(Json{members});
  // The elements start on a cache line.
  constexpr std::size_t kLine = 64;
  header.resize((header.size() + kLine - 1) / kLine * kLine, ' ');
  const std::uint64_t length = header.size() - sizeof length;
  std::memcpy(header.data(), &length, sizeof length);
  return header;
}

}  // namespace firesteel::io
