#include "frontends/cpp/versions.h"

#include <algorithm>
#include <utility>

#include "compiler/make_executable.h"
#include "passes/rewrite/quantize.h"
#include "passes/rewrite/simplifier.h"
#include "support/hash.h"
#include "support/log.h"
#include "support/text.h"

namespace firesteel::cpp {
namespace {

// Most are single operators, with a page or two of code each.
constexpr int kSharedVersions = 2048;
constexpr std::size_t kMostReasons = 100;

std::uint64_t hash_graph(const Graph& graph) {
  std::uint64_t hash = 0;
  for (const Node& node : graph.nodes) hash = mix(hash, hash_computation(node));
  for (const Input& input : graph.inputs) {
    for (const Size& stride : input.strides) hash = mix(hash, stride.hash());
  }
  return hash;
}

// The position of the first node in which they differ; for a fault, its line is part of the code.
std::size_t first_difference(const Graph& a, const Graph& b) {
  const auto same = [&](const Node& x, const Node& y) {
    return same_computation(x, y) &&
           (!rewrite::can_fault(x) || a.sources[x.source] == b.sources[y.source]);
  };
  return std::ranges::mismatch(a.nodes, b.nodes, same).in1 - a.nodes.begin();
}

bool same_graph(const Graph& a, const Graph& b) {
  const auto same_input = [](const Input& x, const Input& y) {
    return x.node == y.node && x.strides == y.strides && x.frozen == y.frozen;
  };
  return a.parameter_count == b.parameter_count && a.found_count == b.found_count &&
         a.conditions == b.conditions && a.nodes.size() == b.nodes.size() &&
         a.outputs.size() == b.outputs.size() && a.roots() == b.roots() &&
         std::ranges::equal(a.updates, b.updates, {}, &Update::input, &Update::input) &&
         std::ranges::equal(a.inputs, b.inputs, same_input) &&
         first_difference(a, b) == a.nodes.size();
}

// Such as "float32[s0, 3] with s0 = 4".
std::string with_hints(const Type& type) {
  std::string hints;
  for (const Size& size : type.shape) {
    if (!size.is_constant())
      hints += text("{} {} = {}", hints.empty() ? " with" : ",", to_string(size), size.hint());
  }
  return to_string(type) + hints;
}

std::string explain_difference(const Graph& now, const Graph& before,
                               const std::vector<std::string>& labels) {
  const std::size_t position = first_difference(now, before);
  for (std::size_t i = 0; i < std::min(labels.size(), before.inputs.size()); ++i) {
    const Input& input = now.inputs[i];
    const Input& old = before.inputs[i];
    if (input.node != old.node || std::cmp_greater(input.node, position)) break;
    const Type& type = now.nodes[input.node].type;
    if (const Type& old_type = before.nodes[old.node].type; type != old_type) {
      return text("{} is {}, and was {}", labels[i], with_hints(type), to_string(old_type));
    }
    if (input.strides != old.strides) {
      return text("{} has the strides {}, and had {}", labels[i], to_string(input.strides),
                  to_string(old.strides));
    }
  }
  if (position == now.nodes.size()) return "other tensors are needed or written at its end";
  const Node& node = now.nodes[position];
  if (node.primitive == Primitive::Input) {
    const auto input = static_cast<std::size_t>(node.get<InputAttributes>().position);
    if (input < labels.size()) return text("{} is a new input", labels[input]);
  }
  const std::string& source = now.sources[node.source];
  if (position == before.nodes.size() || before.sources[before.nodes[position].source] != source) {
    return text("the body takes another path, to {}", source);
  }
  return text("{} has other numbers or operands", source);
}

Options options_of(const CompileOptions& given) {
  NamedOptions named{{"mode", given.mode}, {"precision", given.precision}};
  if (given.freeze) named["freeze"] = true;
  if (!given.quantize.empty()) named["quantize"] = given.quantize;
  return read_options(named);
}

}  // namespace

Versions::Versions(CompileOptions options)
    : options_(std::move(options)), compiler_options_(options_of(options_)) {
  options_.freeze = compiler_options_.freeze;
  if (options_.recompile_limit < 1) {
    fail(ErrorKind::Invalid, "recompile_limit is {}, but must be at least 1",
         options_.recompile_limit);
  }
}

Versions& Versions::shared() {
  // Never destroyed: the destructors of the caller's statics may still compute.
  static Versions* const versions = [] {
    auto* const made = new Versions({.recompile_limit = kSharedVersions});
    made->is_shared_ = true;
    return made;
  }();
  return *versions;
}

std::shared_ptr<const Executable> Versions::find(Graph graph,
                                                 const std::vector<std::string>& labels,
                                                 std::uint64_t site) {
  const std::uint64_t hash = hash_graph(graph);
  std::shared_ptr<Version> version;
  {
    const std::scoped_lock lock(mutex_);
    for (auto [entry, end] = by_hash_.equal_range(hash); entry != end && !version; ++entry) {
      if (!same_graph((*entry->second)->graph, graph)) continue;
      order_.splice(order_.begin(), order_, entry->second);
      version = order_.front();
    }
    if (!version) version = add(std::move(graph), hash, labels, is_shared_ ? 0 : site);
  }
  const std::scoped_lock lock(version->compiling);
  if (!version->code) version->code = compile(version->graph);
  return version->code;
}

std::shared_ptr<const Executable> Versions::compile(const Graph& graph) {
  Options options = with_environment(compiler_options_);
  options.compile_threads = thread_count();
  const CompiledGraph compiled = firesteel::compile(graph, options);
  log_times("a graph", compiled.times);
  quantized_products_ += compiled.quantized_products;
  return make_executable(graph, compiled, weights_);
}

std::shared_ptr<Versions::Version> Versions::add(Graph graph, std::uint64_t hash,
                                                 const std::vector<std::string>& labels,
                                                 std::uint64_t site) {
  std::vector<Order::iterator> rivals;
  for (auto entry = order_.begin(); entry != order_.end(); ++entry) {
    if ((*entry)->site == site) rivals.push_back(entry);
  }
  const std::string reason =
      is_shared_ || rivals.empty() ? "" : explain_difference(graph, (*rivals[0])->graph, labels);
  count_compile(reason);
  if (std::ssize(rivals) >= options_.recompile_limit) {
    if (!is_shared_ && !std::exchange(has_warned_, true)) {
      write_log(
          text("firesteel: a function needs more than {} versions of a graph "
               "(recompile_limit), so it drops old ones and may keep compiling. This time: {}\n",
               options_.recompile_limit, reason));
    }
    std::erase_if(by_hash_, [&](const auto& entry) { return entry.second == rivals.back(); });
    order_.erase(rivals.back());
    --statistics_.versions;
  }
  const auto version = std::make_shared<Version>();
  version->graph = std::move(graph);
  version->site = site;
  order_.push_front(version);
  by_hash_.emplace(hash, order_.begin());
  return version;
}

void Versions::count_compile(const std::string& reason) {
  ++statistics_.compiles;
  ++statistics_.versions;
  if (reason.empty()) return;
  std::vector<std::string>& reasons = statistics_.recompiles;
  if (reasons.size() == kMostReasons) reasons.erase(reasons.begin());
  reasons.push_back(reason);
  if (logging("recompiles")) write_log(text("firesteel: recompiling: {}\n", reason));
}

void Versions::note_end_of_call() {
  if (options_.quantize.empty() || quantized_products_ > 0 || has_ended_a_call_.exchange(true))
    return;
  write_log(text("firesteel: {}. In C++, only captured tensors are frozen.\n",
                 rewrite::nothing_to_quantize()));
}

void Versions::note_compile(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  count_compile(reason);
}

void Versions::note_graph_break(const std::string& description) {
  if (is_shared_) return;
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(statistics_.graph_breaks, description) != 0) return;
  statistics_.graph_breaks.push_back(description);
  if (logging("recompiles")) write_log(text("firesteel: graph break: {}\n", description));
}

CompileStatistics Versions::statistics() const {
  const std::scoped_lock lock(mutex_);
  CompileStatistics copy = statistics_;
  copy.quantized_products = quantized_products_;
  return copy;
}

}  // namespace firesteel::cpp
