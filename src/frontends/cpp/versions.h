// What a function keeps from call to call when its trace picks the code.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/options.h"
#include "firesteel/compile.h"
#include "frontends/cpp/executable.h"
#include "frontends/cpp/symbols.h"

namespace firesteel::cpp {

// Any number of threads may use it at once.
class Versions {
 public:
  explicit Versions(CompileOptions options);
  // For all that runs outside compiled functions. It has no sites, and tells of no recompiles.
  static Versions& shared();

  const CompileOptions& options() const { return options_; }
  History& history() { return history_; }

  // The code for `graph`, compiled if need be. A site is a stretch of the body from one graph break
  // to the next, and `labels` name the inputs.
  std::shared_ptr<const Executable> find(Graph graph, const std::vector<std::string>& labels,
                                         std::uint64_t site);

  // New code for `graph`, which is not kept here.
  std::shared_ptr<const Executable> compile(const Graph& graph);

  void note_graph_break(const std::string& description);
  // For code that is kept elsewhere. The reason is empty for the first version.
  void note_compile(const std::string& reason);
  // Says once if `quantize` has found nothing to do.
  void note_end_of_call();
  CompileStatistics statistics() const;

 private:
  struct Version {
    Graph graph;
    std::uint64_t site;
    std::mutex compiling;
    std::shared_ptr<const Executable> code;
  };
  using Order = std::list<std::shared_ptr<Version>>;

  std::shared_ptr<Version> add(Graph graph, std::uint64_t hash,
                               const std::vector<std::string>& labels, std::uint64_t site);
  void count_compile(const std::string& reason);

  CompileOptions options_;
  Options compiler_options_;
  // `freeze` is the caller's promise here.
  std::shared_ptr<runtime::WeightStore> weights_ =
      std::make_shared<runtime::WeightStore>(runtime::WeightStore::Writes::None);
  bool is_shared_ = false;
  History history_;
  mutable std::mutex mutex_;
  Order order_;  // The one that was used last comes first.
  std::unordered_multimap<std::uint64_t, Order::iterator> by_hash_;
  CompileStatistics statistics_;
  bool has_warned_ = false;
  std::atomic<int> quantized_products_ = 0;
  std::atomic<bool> has_ended_a_call_ = false;
};

}  // namespace firesteel::cpp
