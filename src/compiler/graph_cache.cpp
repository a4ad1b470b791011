#include "compiler/graph_cache.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/backend.h"
#include "compiler/build_id.h"
#include "ir/graph/identity.h"
#include "runtime/c_api/transfer.h"
#include "support/log.h"
#include "support/text.h"

namespace firesteel {
namespace {

constexpr std::array kTopicsOfPasses = {"graph",  "layouts",   "unfused", "fusion", "loops",
                                        "groups", "schedules", "code",    "llvm",   "assembly"};

struct Members : runtime::PlanMembers {
  using PlanMembers::of;

  static auto of(GraphCache::Entry& whole) {
    auto& [generated, objects, dots, dot_names, parts] = whole;
    return std::tie(generated, dots, dot_names, parts);
  }
  static auto of(RoundedPart& whole) {
    auto& [source, suffix, dtype, shape] = whole;
    return std::tie(source, suffix, dtype, shape);
  }
  static auto of(GeneratedGraph& whole) {
    auto& [code, main, prepare, prepared, times, quantized_products] = whole;
    return std::tie(main, prepare, prepared, quantized_products);
  }
  static auto of(UnlinkedPlan& whole) {
    auto& [plan, symbols] = whole;
    return std::tie(plan, symbols);
  }
  static auto of(PreparedValue& whole) {
    auto& [bytes, sources, recipe] = whole;
    return std::tie(bytes, sources, recipe);
  }
  static auto of(DotUse& whole) {
    auto& [dot, has_groups] = whole;
    auto& [name, left, right, length, cost, limit] = dot;
    return std::tie(left, right, length, cost, limit, has_groups);
  }
};

// The binding names every option, so a new one does not compile until it is dealt with here. Those
// that are left out only change how the graph was made, or how quickly it is compiled.
std::string identity_of(const Options& options) {
  const auto& [backend, cache_directory, compile_threads, keep_details, autotune, freeze, quantize,
               weight_bits, rounding, fallback, check, autodiff, device] = options;
  return text("{} {} {} {} {} {}\n{}", autotune, autotune ? compile_threads : 0, quantize,
              weight_bits, static_cast<int>(rounding), is_profiled(), backend->identity());
}

}  // namespace

GraphCache::GraphCache(const Graph& graph, const Options& options, bool takes_parts)
    : disk_(options.cache_directory),
      needs_passes_(options.keep_details || std::ranges::any_of(kTopicsOfPasses, logging)) {
  if (!disk_.is_usable() || build_id().empty()) return;
  key_ = digest(digest(build_id()) + digest(identity_of(options)) + digest(identity_of(graph)) +
                (takes_parts ? "parts" : ""));
}

std::optional<GraphCache::Entry> GraphCache::read() const {
  if (key_.empty() || needs_passes_) return std::nullopt;
  const auto parts = disk_.read(key_);
  if (!parts || parts->size() != 2) return std::nullopt;
  const std::string& code_key = parts->back();
  auto objects = code_key.empty() ? std::vector<std::string>() : disk_.read(code_key);
  if (!objects) return std::nullopt;
  auto entry = runtime::from_bytes<Members, Entry>(parts->front(), "an entry of the disk cache");
  entry.objects = std::move(*objects);
  for (std::size_t i = 0; i < entry.dots.size(); ++i) entry.dots[i].dot.name = entry.dot_names[i];
  return entry;
}

void GraphCache::write(const GeneratedGraph& generated, const std::vector<DotUse>& dots,
                       const std::string& code_key, const std::vector<RoundedPart>& parts) const {
  if (key_.empty()) return;
  Entry entry{.generated = generated, .dots = dots, .parts = parts};
  for (const DotUse& use : dots) entry.dot_names.emplace_back(use.dot.name);
  disk_.write(key_, std::array{runtime::to_bytes<Members>(std::move(entry)), code_key});
}

}  // namespace firesteel
