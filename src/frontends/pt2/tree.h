// How Python nests a program's inputs and outputs in tuples, lists and dictionaries.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "formats/json_fwd.h"

namespace firesteel::pt2 {

struct Tree {
  enum class Kind : std::uint8_t {
    Leaf,
    Tuple,
    List,
    NamedTuple,
    Mapping,  // A dictionary, a dataclass or another class with named fields.
  };
  Kind kind = Kind::Leaf;
  // One for each child. An integer is a position, or the key of a dictionary.
  std::vector<std::variant<std::int64_t, std::string>> keys;
  std::vector<Tree> children;
};

struct CallTrees {
  Tree positional;  // Its keys are the names of forward's parameters.
  Tree keywords;
  Tree outputs;
};

// From the schema's GraphModule.
CallTrees read_call_trees(const io::Json& module);

using Path = std::vector<std::string>;
// The keys that lead to each leaf, in order.
std::vector<Path> leaf_paths(const Tree& tree);

}  // namespace firesteel::pt2
