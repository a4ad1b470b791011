// Finished plans in the disk cache, found by the graph that they came from, so that a warm start
// runs no pass. Their machine code is an entry of its own, found by the generated code. So a graph
// that misses here only for a source line or a hint may still find that.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/check_instructions.h"
#include "compiler/compile.h"
#include "compiler/disk_cache.h"
#include "compiler/round_weights.h"

namespace firesteel {

class GraphCache {
 public:
  GraphCache(const Graph& graph, const Options& options, bool takes_parts = false);

  struct Entry {
    GeneratedGraph generated;  // Without `code` and `times`.
    std::vector<std::string> objects;
    std::vector<DotUse> dots;            // This process has yet to check them.
    std::vector<std::string> dot_names;  // What their names point to.
    std::vector<RoundedPart> parts;
  };

  // Nothing if the options or the log ask for what only the passes can give.
  std::optional<Entry> read() const;
  // `code_key` is that of the MachineCode.
  void write(const GeneratedGraph& generated, const std::vector<DotUse>& dots,
             const std::string& code_key, const std::vector<RoundedPart>& parts = {}) const;

 private:
  DiskCache disk_;
  std::string key_;  // Empty if nothing can be kept.
  bool needs_passes_;
};

}  // namespace firesteel
