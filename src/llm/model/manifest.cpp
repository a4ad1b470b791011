#include "llm/model/manifest.h"

#include <unistd.h>

#include <limits>

#include "formats/json.h"
#include "formats/source.h"
#include "support/message.h"

namespace firesteel::llm {
namespace {

int number_in(const io::Json& json, const char* name, int least, int most) {
  const std::int64_t number = io::as_integer(json);
  if (number < least || number > most) {
    io::refuse(name, " is ", number, ", but must be from ", least, " to ", most);
  }
  return static_cast<int>(number);
}

Manifest manifest_of(const io::Json& json) {
  if (!json.is_object() || json.value("format", io::Json()) != "firesteel-llm") {
    io::refuse("it was not written by `firesteel-llm export`");
  }
  if (const std::int64_t version = io::as_integer(json.at("version")); version != kFormatVersion) {
    io::refuse("it has version ", version, " of the format, and this Firesteel reads ",
               kFormatVersion, ". Update Firesteel, or export the model again");
  }
  const std::string& kind = io::as_string(json.at("kind"));
  if (kind != "causal" && kind != "embedding") io::refuse("its kind '", kind, "' is unknown");
  constexpr int kMostInt = std::numeric_limits<std::int32_t>::max();
  Manifest manifest{
      .is_causal = kind == "causal",
      .context_length =
          number_in(json.at("context_length"), "context_length", 2, kMostContextTokens),
      .vocabulary_size = number_in(json.at("vocabulary_size"), "vocabulary_size", 1, kMostInt),
      .weights_sha256 = io::as_string(json.at("weights_sha256"))};
  if (const io::Json* scheme = io::find_member(json, "quantize")) {
    manifest.quantize = io::as_string(*scheme);
  }
  for (const io::Json& token : io::as_array(json.at("stop_tokens"))) {
    manifest.stop_tokens.push_back(number_in(token, "a stop token", 0, kMostInt));
  }
  return manifest;
}

}  // namespace

Manifest read_manifest(const std::string& folder) {
  const std::string path = folder + kManifestFile;
  if (access(path.c_str(), F_OK) != 0) {
    io::refuse(folder,
               access(folder.c_str(), F_OK) == 0 ? " holds no model.json" : " does not exist",
               ". Give a folder that `firesteel-llm export MODEL --output FOLDER` has written");
  }
  return io::about_file(
      path, [&] { return manifest_of(io::parse_json(io::Source::open(path).bytes())); });
}

}  // namespace firesteel::llm
