// Finds the products that the user has named, and makes a graph that gives their matrices. The
// model's own code cannot: it packs its weights, and never stores the scores of an attention.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "compiler/compile.h"
#include "tools/report/division.h"

namespace firesteel::report {

// Longer sides are sampled evenly, and later matrices of a batch are left out.
inline constexpr std::int64_t kMostSamples = 128;
inline constexpr std::int64_t kMostMatrices = 16;

// One product, with the left operand, the right one and the result for its faces.
struct Cube {
  std::string source;
  Tiling::Role role = Tiling::Role::Product;
  Tiling::Extents extents;
  std::vector<int> choices;                 // The positions of those that name it.
  std::array<int, 2> producers = {-1, -1};  // Of each operand: the cube that it comes from, if any.
  int step = -1;                            // If a product's kernel computes it.
  std::optional<Division> division;
};

struct Probe {
  int program = 0;
  std::vector<Cube> cubes;
  std::vector<std::string> places;  // Of all the program's products, chosen or not.
  std::set<std::string> found_names;
  // It takes the program's inputs, and writes none. For each cube it gives the three faces, as
  // contiguous bfloat16 [matrices, rows, columns].
  Graph graph;
  std::vector<std::string> faces;  // Its outputs' bytes, once the front end has run it.
};

// A choice is one or more names with commas between them. A name is a module, which takes in those
// inside it; a line such as "model.py:12"; a kernel, of which the first counts; or "all".
// `compiled` is that of `graph`, with its details.
Probe make_probe(const Graph& graph, const CompiledGraph& compiled,
                 std::span<const std::int64_t> parameters, int threads,
                 std::span<const std::string> choices);

// Throws unless each name has found a product.
void check_choices(std::span<const Probe> probes, std::span<const std::string> choices);

}  // namespace firesteel::report
