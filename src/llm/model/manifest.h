// An exported model's folder, and what the engine needs of its model.json. docs/llm.md defines
// both.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace firesteel::llm {

// It must change whenever an engine could misread a folder.
constexpr int kFormatVersion = 1;

constexpr const char* kManifestFile = "/model.json";
constexpr const char* kProgramFile = "/program.pt2";
constexpr const char* kWeightsFile = "/weights.safetensors";
constexpr const char* kPackedFolder = "/packed";

constexpr int kMostContextTokens = 1 << 24;

struct Manifest {
  bool is_causal = true;  // Or else it gives embeddings.
  std::string quantize;   // "int8", "int4" or empty.
  int context_length = 0;
  int vocabulary_size = 0;
  std::vector<std::int32_t> stop_tokens;
  std::string weights_sha256;
};

Manifest read_manifest(const std::string& folder);

}  // namespace firesteel::llm
