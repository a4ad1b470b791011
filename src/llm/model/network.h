// An exported model, compiled and with its weights. For one thread at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "llm/model/lower_attention.h"
#include "llm/model/manifest.h"
#include "llm/model/packed_weights.h"

namespace firesteel::llm {

class Network {
 public:
  Network(const std::string& folder, int threads);

  const Manifest& manifest() const { return manifest_; }
  std::span<const paged::Layer> layers() const { return layers_; }
  std::int64_t output_size() const { return signature_.outputs[0].shape[1].maximum; }
  std::int64_t weight_bytes() const { return weights_->bytes(); }
  int vector_bytes() const { return vector_bytes_; }

  // The inputs are those of program.h. `output` has room for `rows` of `output_size`. A causal
  // model needs the last two.
  void run(std::span<const std::span<std::int64_t>> inputs, float* output, std::int64_t rows,
           const paged::Step* step = nullptr, const AttentionSizes& attention = {});

 private:
  Manifest manifest_;
  int threads_;
  int vector_bytes_ = 0;
  runtime::Signature signature_;
  std::vector<paged::Layer> layers_;
  // One for each range of the number of tokens.
  std::vector<std::unique_ptr<const runtime::Executable>> executables_;
  std::vector<runtime::Invocation> calls_;
  std::unique_ptr<const PackedWeights> weights_;
};

}  // namespace firesteel::llm
