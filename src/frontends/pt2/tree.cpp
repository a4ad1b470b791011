#include "frontends/pt2/tree.h"

#include <algorithm>
#include <utility>

#include "support/text.h"

namespace firesteel::pt2 {
namespace {

using io::Json;

// A context is whatever the class chose to save. Most save their keys, as JSON inside a string.
Json::Array keys_in_context(const Json* context, const std::string& type) {
  if (context == nullptr) return {};
  Json decoded = *context;
  try {
    if (context->is<std::string>()) decoded = io::parse_json(context->string());
  } catch (const Error&) {
    return {};
  }
  if (type == "collections.defaultdict") return decoded["dict_context"].array();
  if (!decoded.is<Json::Array>()) return {};
  // A dataclass saves the names of its fields, and then those of the fields that were None.
  const Json::Array& items = decoded.array();
  return !items.empty() && items[0].is<Json::Array>() ? items[0].array() : items;
}

Tree read_tree(const Json& spec, const Json* named_tuples) {
  const Json* const type = spec.find("type");
  if (type == nullptr) return {};
  Tree tree{type->string() == "builtins.list" ? Tree::Kind::List : Tree::Kind::Tuple};
  for (const Json& child : spec["children_spec"].array()) {
    tree.children.push_back(read_tree(child, named_tuples));
  }
  Tree::Kind keyed = Tree::Kind::Mapping;
  if (type->string() != "collections.namedtuple") {
    tree.keys = keys_in_context(spec.find("context"), type->string());
  } else if (const Json* fields =
                 named_tuples != nullptr ? named_tuples->find(spec["context"].string()) : nullptr) {
    tree.keys = (*fields)["field_names"].array();
    keyed = Tree::Kind::NamedTuple;
  }
  const bool has_keys = tree.keys.size() == tree.children.size() &&
                        std::ranges::all_of(tree.keys, [](const Json& key) {
                          return key.is<std::string>() || key.is<std::int64_t>();
                        });
  if (has_keys && (!tree.keys.empty() || type->string().ends_with("dict"))) {
    tree.kind = keyed;
    return tree;
  }
  tree.keys.clear();
  while (tree.keys.size() < tree.children.size()) tree.keys.push_back({std::ssize(tree.keys)});
  return tree;
}

Tree read_spec(const Json& spec, const Json& module) {
  const Json versioned = io::parse_json(spec.string());
  if (versioned.array().size() != 2 || versioned.array()[0].integer() != 1) {
    fail(ErrorKind::Unsupported, "it nests its arguments in a newer notation. Update Firesteel");
  }
  return read_tree(versioned.array()[1], module.find("treespec_namedtuple_fields"));
}

void collect_paths(const Tree& tree, Path& path, std::vector<Path>& paths) {
  if (tree.kind == Tree::Kind::Leaf) paths.push_back(path);
  for (std::size_t i = 0; i < tree.children.size(); ++i) {
    const Json& key = tree.keys[i];
    path.push_back(key.is<std::string>() ? key.string() : to_string(key));
    collect_paths(tree.children[i], path, paths);
    path.pop_back();
  }
}

}  // namespace

CallTrees read_call_trees(const Json& module) {
  const Json::Array& calls = module["module_call_graph"].array();
  if (calls.empty()) fail(ErrorKind::Invalid, "the program is corrupt: it has no call signature");
  const Json& signature = calls[0]["signature"];
  Tree inputs = read_spec(signature["in_spec"], module);
  if (inputs.children.size() != 2) {
    fail(ErrorKind::Invalid, "the program is corrupt: its inputs are not arguments and keywords");
  }
  CallTrees trees{std::move(inputs.children[0]), std::move(inputs.children[1]),
                  read_spec(signature["out_spec"], module)};
  const Json* const names = signature.find("forward_arg_names");
  for (std::size_t i = 0; i < trees.positional.keys.size(); ++i) {
    const bool is_named = names != nullptr && i < names->array().size();
    trees.positional.keys[i] = {is_named ? names->array()[i].string() : text("args_{}", i)};
  }
  return trees;
}

std::vector<Path> leaf_paths(const Tree& tree) {
  Path path;
  std::vector<Path> paths;
  collect_paths(tree, path, paths);
  return paths;
}

}  // namespace firesteel::pt2
