#include "compiler/check_instructions.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <string>

#include "backends/backend.h"
#include "compiler/machine_code.h"
#include "compiler/make_plan.h"
#include "ir/graph/products.h"
#include "passes/rewrite/round_to_bytes.h"
#include "support/log.h"
#include "support/text.h"

namespace firesteel {
namespace {

// The matrix unit takes these in two whole turns and a part of one. Others take them in pairs.
constexpr std::int64_t kSteps = 38;
constexpr std::int64_t kGroups = 2;

std::optional<Dot> dot_named(std::string_view name, const CostModel& costs) {
  for (const Factors factors : {Factors::BFloat16, Factors::Int16, Factors::AnyBytes,
                                Factors::ChosenBytes, Factors::Nibbles}) {
    if (const auto dot = costs.dot_for(factors); dot && dot->name == name) return dot;
  }
  return std::nullopt;
}

Graph graph_of(const runtime::Check& check, const Dot& dot) {
  constexpr std::int64_t kRows = runtime::Check::kRows;
  constexpr std::int64_t kColumns = runtime::Check::kColumns;
  Graph graph;
  const Value left = input(graph, {dot.left, {kRows, check.depth}});
  const Value right = input(graph, {dot.right, {check.depth, kColumns}}, {}, /*frozen=*/true);
  const Value left_scales = input(graph, {DType::Float32, {kRows, check.groups}});
  const Value right_scales =
      input(graph, {DType::Float32, {check.groups, kColumns}}, {}, /*frozen=*/true);
  const Node form = matmul(cast(left, DType::Float32), cast(right, DType::Float32)).node();
  output(check.groups > 1 ? grouped_product(form, {left, left_scales, check.left_zero},
                                            {right, cast(right_scales, kDtypeOfRightScales)}, dot)
                          : cast(narrow_product(form, left, right, dot), DType::Float32));
  return graph;
}

// Why this process may not use it, or nothing.
std::string find_fault(const DotUse& use, const Options& options) {
  if (!is_permitted(*options.backend, use.dot.name)) {
    return "the operating system does not allow its registers";
  }
  const QuietLog quiet;
  auto [check, generated] = generate_check(use, options.backend);
  std::vector<std::string> symbols = generated.main.symbols;
  symbols.insert(symbols.end(), generated.prepare.symbols.begin(), generated.prepare.symbols.end());
  const MachineCode machine =
      machine_code(*generated.code, symbols, *options.backend, options.cache_directory, 1);
  check.code.main = link(generated.main, machine).plan();
  check.code.prepare = link(generated.prepare, machine).plan();
  return passes(check) ? "" : "it gave a wrong result in a test on this machine";
}

bool may_use(const DotUse& use, const Options& options) {
  // What is known of the machine lasts as long as the process.
  static std::mutex mutex;
  static std::set<std::string> failed;
  static std::set<std::string> passed;
  const std::string instruction = text("{}{}", options.backend->identity(), use.dot.name);
  const std::string this_use = text("{} {}", instruction, use.has_groups);
  std::unique_lock lock(mutex);
  if (failed.contains(instruction)) return false;
  if (passed.contains(this_use)) return true;
  lock.unlock();
  const std::string fault = find_fault(use, options);
  lock.lock();
  if (fault.empty()) {
    passed.insert(this_use);
  } else if (failed.insert(instruction).second) {
    write_log(text("firesteel: not using {}, because {}. Slower instructions take its place.\n",
                   use.dot.name, fault));
  }
  return fault.empty();
}

// Those in branches and loops too.
void add_nodes(const Graph& graph, std::vector<const Node*>& nodes) {
  for (const Node& node : graph.nodes) {
    nodes.push_back(&node);
    for (const Subgraph& inner : subgraphs_in(node.attributes)) add_nodes(*inner, nodes);
  }
}

}  // namespace

std::vector<DotUse> dots_in(const Graph& optimized, const Backend& backend) {
  std::vector<DotUse> uses;
  std::vector<const Node*> nodes;
  add_nodes(optimized, nodes);
  for (const Node* const node : nodes) {
    const ProductFormat format = format_in(node->attributes);
    const auto* const attention = std::get_if<AttentionAttributes>(&node->attributes);
    const std::string_view name =
        attention != nullptr ? attention->instruction : format.instruction;
    const bool has_groups = format.group > 0;
    const auto is_listed = [&](std::string_view wanted) {
      return std::ranges::any_of(uses, [&](const DotUse& use) {
        return use.dot.name == wanted && use.has_groups == has_groups;
      });
    };
    if (name.empty() || is_listed(name)) continue;
    std::optional<Dot> dot = dot_named(name, backend.cost_model());
    if (!dot || !backend_without(backend, name)) continue;
    uses.push_back({*dot, has_groups});
    dot->name = instruction_for_few_rows(backend, name);
    if (!is_listed(dot->name)) uses.push_back({*dot, has_groups});
  }
  return uses;
}

GeneratedCheck generate_check(const DotUse& use, std::shared_ptr<const Backend> backend,
                              const std::string& prefix) {
  const auto& [dot, has_groups] = use;
  runtime::Check check{
      .left = dot.left,
      .right = dot.right,
      .depth = has_groups ? kGroups * rewrite::kBytesInAGroup : kSteps * dot.length,
      .groups = has_groups ? kGroups : 1,
      .left_zero = has_groups && dot.left == DType::UInt8 ? 128 : 0,
      .right_bound = dot.limit > 0 ? dot.limit / 4 : 128};
  const QuietLog quiet;
  GeneratedGraph generated =
      generate_graph(graph_of(check, dot), {.backend = std::move(backend)}, prefix);
  check.code = {generated.main.plan, generated.prepare.plan, generated.prepared};
  return {std::move(check), std::move(generated)};
}

std::shared_ptr<const Backend> backend_after_checks(std::span<const DotUse> uses,
                                                    const Options& options) {
  for (const DotUse& use : uses) {
    if (!may_use(use, options)) return backend_without(*options.backend, use.dot.name);
  }
  return nullptr;
}

}  // namespace firesteel
