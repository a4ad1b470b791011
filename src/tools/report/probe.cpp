#include "tools/report/probe.h"

#include <algorithm>
#include <limits>
#include <set>
#include <utility>

#include "compiler/details.h"
#include "ir/graph/shaping.h"
#include "ir/loop/lineage.h"
#include "passes/rewrite/orient_products.h"
#include "passes/rewrite/rebuild.h"
#include "passes/rewrite/recognize_attention.h"
#include "passes/rewrite/simplify.h"
#include "support/text.h"

namespace firesteel::report {
namespace {

using namespace shaping;
using Role = Tiling::Role;
using Numbers = std::span<const std::int64_t>;
// The left operand, the right one and the result, each as [batch, rows, columns].
using Faces = std::array<Value, 3>;

// Each adds up to 2 MB to the page.
constexpr std::size_t kMostCubes = 32;
constexpr std::size_t kMostSuggestions = 8;

std::vector<std::string_view> names_in(std::string_view choice) {
  std::vector<std::string_view> names;
  for (std::size_t start = 0; start <= choice.size();) {
    const std::size_t end = std::min(choice.find(',', start), choice.size());
    std::string_view name = choice.substr(start, end - start);
    name.remove_prefix(std::min(name.find_first_not_of(' '), name.size()));
    names.push_back(name.substr(0, name.find_last_not_of(' ') + 1));
    start = end + 1;
  }
  return names;
}

// A place is "model.py:12 in encoder.0", or either half.
bool is_at(std::string_view place, std::string_view name) {
  const std::size_t split = place.find(" in ");
  const std::string_view module = split == std::string_view::npos ? place : place.substr(split + 4);
  return name == "all" || place == name || place.substr(0, split) == name || module == name ||
         (module.starts_with(name) && module[name.size()] == '.');
}

bool can_be_shown(const Graph& graph, const Node& node, Numbers parameters) {
  const auto* const convolution = std::get_if<ConvolutionAttributes>(&node.attributes);
  const bool is_product = (node.primitive == Primitive::MatMul ||
                           (convolution != nullptr && convolution->groups == 1)) &&
                          format_in(node.attributes) == ProductFormat{};
  const bool is_attention =
      node.primitive == Primitive::Attention && !node.get<AttentionAttributes>().blocks;
  return (is_product || is_attention) && std::ranges::all_of(node.operands, [&](NodeId operand) {
           const Size count = product(graph.nodes[operand].type.shape);
           return !is_found(count) && evaluate(count, parameters) > 0;
         });
}

Faces as_batches(Faces faces) {
  for (Value& face : faces) face = merge_axes(face, 0, face.rank() - 2);
  return faces;
}

// With one right matrix for the whole batch, a kernel takes the left ones as more rows.
Faces faces_of_matmul(Value left, Value right, Value result) {
  const Shape own = rewrite::without_broadcast(right).shape();
  Faces faces = as_batches({left, right, result});
  if (product(sub_shape(own, 0, right.rank() - 2)) != 1) return faces;
  const auto as_rows = [](Value x) { return unsqueeze(merge_axes(x, 0, 2), 0); };
  return {as_rows(faces[0]), narrow(faces[1], 0, 0, 1), as_rows(faces[2])};
}

// A row for each pixel of the result, with the window that it sees.
Faces faces_of_convolution(Value image, Value weights, Value result) {
  const ConvolutionAttributes steps = result.node().get<ConvolutionAttributes>();
  const int rank = image.rank();
  Shape after = {0, 0};
  for (int axis = 2; axis < rank; ++axis) {
    after.push_back(weights.size(axis) * steps.dilations[axis - 2]);
  }
  Value windows = pad(image, joined({0, 0}, steps.padding_before), after, 0.0);
  for (int axis = 2; axis < rank; ++axis) {
    windows = window(windows, axis, result.size(axis), weights.size(axis), steps.strides[axis - 2],
                     steps.dilations[axis - 2]);
  }
  const auto as_rows = [&](Value x) {
    const Value pixels_first = move_axis(x, 1, rank - 1);
    return unsqueeze(merge_axes(merge_axes(pixels_first, rank - 1, x.rank()), 0, rank - 1), 0);
  };
  return {as_rows(windows), unsqueeze(transpose(merge_axes(weights, 1, rank), 0, 1), 0),
          as_rows(result)};
}

std::vector<std::pair<Role, Faces>> faces_of(Value result) {
  const Node node = result.node();
  const auto operand = [&](int position) { return rewrite::operand_of(result, position); };
  if (node.primitive == Primitive::MatMul) {
    return {{Role::Product, faces_of_matmul(operand(0), operand(1), result)}};
  }
  if (node.primitive == Primitive::Convolution) {
    return {{Role::Product, faces_of_convolution(operand(0), operand(1), result)}};
  }
  const auto& attention = node.get<AttentionAttributes>();
  const int last = result.rank() - 1;
  const Value keys = transpose(operand(1), last - 1, last);
  const Value products = matmul(operand(0), keys);
  Value scores = products * attention.scale;
  if (attention.has_bias) scores = scores + operand(3);
  if (attention.has_mask) {
    scores = where({result.graph, node.operands.back()}, attention.filler, scores);
  }
  if (attention.causality != Causality::None) {
    const Value is_later = positions(scores, last) > positions(scores, last - 1);
    scores = where(is_later, -std::numeric_limits<double>::infinity(), scores);
  }
  return {{Role::Scores, as_batches({operand(0), keys, products})},
          {Role::Values, as_batches({softmax(scores, last), operand(2), result})}};
}

// Sample i of n on a side of length m is element i m / n.
Value sample(Value face, Numbers parameters) {
  std::vector<Value> indices;
  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t length = evaluate(face.size(axis), parameters);
    const std::int64_t count = std::min(length, axis == 0 ? kMostMatrices : kMostSamples);
    const Value counted = along(iota(*face.graph, count), axis, 3);
    indices.push_back(axis == 0 ? counted : counted * length / count);
  }
  return cast(gather(face, indices), DType::BFloat16);
}

class Prober {
 public:
  Prober(const CompiledGraph& compiled, Numbers parameters, int threads)
      : compiled_(compiled), parameters_(parameters), threads_(threads) {}

  // The first kernel for this source that is not taken, but rather one whose schedule fits.
  void find_step(Cube& cube, int source) {
    const std::vector<loop::Kernel>& kernels = compiled_.details->loops.kernels;
    for (int step = 0; step < std::ssize(kernels) && !cube.division; ++step) {
      const loop::Kernel& kernel = kernels[step];
      const bool has_form = cube.role == Role::Product
                                ? std::holds_alternative<loop::Product>(kernel.form)
                                : std::holds_alternative<loop::Attention>(kernel.form);
      if (!has_form || kernel.lineage.source != source || taken_.contains({step, cube.role})) {
        continue;
      }
      cube.division =
          find_division(compiled_, step, parameters_, threads_, cube.extents, cube.role);
      if (cube.step < 0 || cube.division) cube.step = step;
    }
    taken_.emplace(cube.step, cube.role);
  }

  bool is_first_kernel_named(int step, std::string_view name) const {
    const std::vector<runtime::Step>& steps = compiled_.main.plan().steps;
    return std::ranges::find(steps, name, &runtime::Step::name) - steps.begin() == step;
  }

 private:
  const CompiledGraph& compiled_;
  Numbers parameters_;
  int threads_;
  std::set<std::pair<int, Role>> taken_;
};

}  // namespace

Probe make_probe(const Graph& graph, const CompiledGraph& compiled, Numbers parameters, int threads,
                 std::span<const std::string> choices) {
  // These rewrites decide which matrices a kernel multiplies.
  Probe probe{.graph =
                  rewrite::orient_products(rewrite::recognize_attention(rewrite::simplify(graph)))};
  Graph& own = probe.graph;
  own.outputs.clear();
  own.updates.clear();
  own.checks.clear();
  for (Input& input : own.inputs) input.frozen = false;

  Prober prober(compiled, parameters, threads);
  std::vector<int> producers(own.nodes.size(), -1);  // The latest cube that each node comes from.
  for (NodeId id = 0; id < std::ssize(producers); ++id) {
    const Node node = own.nodes[id];
    if (!can_be_shown(own, node, parameters)) {
      for (const NodeId operand : node.operands) {
        producers[id] = std::max(producers[id], producers[operand]);
      }
      continue;
    }
    const std::string place(loop::split_source(own.sources[node.source]).place);
    probe.places.push_back(place);
    for (const auto& [role, faces] : faces_of({&own, id})) {
      const auto size = [&](Value face, int axis) { return evaluate(face.size(axis), parameters); };
      const auto& [left, right, result] = faces;
      Cube cube{own.sources[node.source],
                role,
                {size(left, 0), size(left, 1), size(right, 2), size(left, 2)}};
      prober.find_step(cube, node.source);
      for (int choice = 0; choice < std::ssize(choices); ++choice) {
        for (const std::string_view name : names_in(choices[choice])) {
          if (!is_at(place, name) && !prober.is_first_kernel_named(cube.step, name)) continue;
          probe.found_names.emplace(name);
          cube.choices.push_back(choice);
        }
      }
      if (cube.choices.empty()) continue;
      if (probe.cubes.size() == kMostCubes) {
        fail(ErrorKind::Invalid,
             "the view inside products takes at most {}, and {} is one too many. Name a smaller "
             "part of the model",
             kMostCubes, cube.source);
      }
      cube.producers = role == Role::Values
                           ? std::array{producers[id], producers[node.operands[2]]}
                           : std::array{producers[node.operands[0]], producers[node.operands[1]]};
      producers[id] = static_cast<int>(probe.cubes.size());
      probe.cubes.push_back(std::move(cube));
      for (const Value face : faces) output(sample(face, parameters));
    }
  }
  own = rewrite::remove_dead_nodes(std::move(own));
  return probe;
}

void check_choices(std::span<const Probe> probes, std::span<const std::string> choices) {
  std::vector<std::string> places;
  std::set<std::string> found;
  for (const Probe& probe : probes) {
    for (const std::string& place : probe.places) {
      if (std::ranges::count(places, place) == 0) places.push_back(place);
    }
    found.insert(probe.found_names.begin(), probe.found_names.end());
  }
  for (const std::string& choice : choices) {
    for (const std::string_view name : names_in(choice)) {
      if (found.contains(std::string(name))) continue;
      if (places.empty()) {
        fail(ErrorKind::Invalid,
             "the model has no product to look inside, outside loops and branches");
      }
      const std::size_t shown = std::min(places.size(), kMostSuggestions);
      fail(ErrorKind::Invalid,
           "no product is at '{}'. Name a module, a line, a kernel or 'all'. There are products at "
           "{}{}",
           name, join(std::span(places).first(shown), std::identity{}, "; "),
           shown < places.size() ? text("; and {} more", places.size() - shown) : "");
    }
  }
}

}  // namespace firesteel::report
