// All that a model's code reads of its weights, in the layouts of this CPU. It is computed once and
// kept as a file in the model's folder, which later processes only map, and so share.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "formats/safetensors.h"
#include "runtime/executable/executable.h"

namespace firesteel::llm {

class PackedWeights {
 public:
  // Sets the addresses of each call's weights and prepared values. Calls share those that they have
  // in common. Where the folder cannot be written, they lie in this process's own memory.
  PackedWeights(const std::string& folder, const std::string& cpu,
                const std::string& weights_digest,
                std::span<const runtime::Executable* const> executables,
                std::span<runtime::Invocation> calls, int threads);

  std::int64_t bytes() const { return bytes_; }

 private:
  struct Piece {
    void** address;
    std::int64_t offset;
    int weight;  // Its position, if it is read as it is. Else -1.
    bool is_first;
  };

  void open_weights(const std::string& path);
  const io::SafetensorsEntry& entry_of(const runtime::Weight& weight) const;
  std::vector<Piece> place(const runtime::Executable& executable, runtime::Invocation& call);
  void pack(const runtime::Executable& executable, runtime::Invocation& call,
            std::span<const Piece> pieces, int threads) const;
  bool map_file(const std::string& path);
  bool save(const std::string& path) const;

  std::string weights_path_;
  std::map<std::string, io::SafetensorsEntry> entries_;
  std::map<std::string, std::int64_t> offsets_;  // By what the piece is computed from, and how.
  std::int64_t bytes_ = 0;
  std::string key_;
  runtime::Allocation memory_;
  io::Source file_;
};

}  // namespace firesteel::llm
