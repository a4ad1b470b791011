#include "frontends/pt2/tree.h"

#include <algorithm>
#include <utility>

#include "formats/json.h"
#include "support/text.h"

namespace firesteel::pt2 {
namespace {

using io::Json;

// A context is whatever the class chose to save. Most save their keys, as JSON inside a string.
Json::array_t keys_in_context(const Json* context, const std::string& type) {
  if (context == nullptr) return {};
  Json decoded = *context;
  try {
    if (context->is_string()) decoded = io::parse_json(io::as_string(*context));
  } catch (const Error&) {
    return {};
  }
  if (type == "collections.defaultdict") return io::as_array(decoded.at("dict_context"));
  if (!decoded.is_array()) return {};
  // A dataclass saves the names of its fields, and then those of the fields that were None.
  const Json::array_t& items = io::as_array(decoded);
  return !items.empty() && items[0].is_array() ? io::as_array(items[0]) : items;
}

Tree read_tree(const Json& spec, const Json* named_tuples) {
  const Json* const type = io::find_member(spec, "type");
  if (type == nullptr) return {};
  Tree tree{io::as_string(*type) == "builtins.list" ? Tree::Kind::List : Tree::Kind::Tuple};
  for (const Json& child : io::as_array(spec.at("children_spec"))) {
    tree.children.push_back(read_tree(child, named_tuples));
  }
  Json::array_t keys;
  Tree::Kind keyed = Tree::Kind::Mapping;
  if (io::as_string(*type) != "collections.namedtuple") {
    keys = keys_in_context(io::find_member(spec, "context"), io::as_string(*type));
  } else if (const Json* fields =
                 named_tuples != nullptr
                     ? io::find_member(*named_tuples, io::as_string(spec.at("context")))
                     : nullptr) {
    keys = io::as_array(fields->at("field_names"));
    keyed = Tree::Kind::NamedTuple;
  }
  const bool has_keys =
      keys.size() == tree.children.size() && std::ranges::all_of(keys, [](const Json& key) {
        return key.is_string() || key.is_number_integer();
      });
  if (has_keys && (!keys.empty() || io::as_string(*type).ends_with("dict"))) {
    tree.kind = keyed;
    for (const Json& key : keys) {
      if (key.is_string()) tree.keys.emplace_back(io::as_string(key));
      if (!key.is_string()) tree.keys.emplace_back(io::as_integer(key));
    }
    return tree;
  }
  while (tree.keys.size() < tree.children.size()) tree.keys.emplace_back(std::ssize(tree.keys));
  return tree;
}

Tree read_spec(const Json& spec, const Json& module) {
  const Json versioned = io::parse_json(io::as_string(spec));
  if (io::as_array(versioned).size() != 2 || io::as_integer(io::as_array(versioned)[0]) != 1) {
    fail(ErrorKind::Unsupported, "it nests its arguments in a newer notation. Update Firesteel");
  }
  return read_tree(io::as_array(versioned)[1],
                   io::find_member(module, "treespec_namedtuple_fields"));
}

void collect_paths(const Tree& tree, Path& path, std::vector<Path>& paths) {
  if (tree.kind == Tree::Kind::Leaf) paths.push_back(path);
  for (std::size_t i = 0; i < tree.children.size(); ++i) {
    path.push_back(std::visit([](const auto& key) { return text("{}", key); }, tree.keys[i]));
    collect_paths(tree.children[i], path, paths);
    path.pop_back();
  }
}

}  // namespace

CallTrees read_call_trees(const Json& module) {
  const Json::array_t& calls = io::as_array(module.at("module_call_graph"));
  if (calls.empty()) fail(ErrorKind::Invalid, "the program is corrupt: it has no call signature");
  const Json& signature = calls[0].at("signature");
  Tree inputs = read_spec(signature.at("in_spec"), module);
  if (inputs.children.size() != 2) {
    fail(ErrorKind::Invalid, "the program is corrupt: its inputs are not arguments and keywords");
  }
  CallTrees trees{std::move(inputs.children[0]), std::move(inputs.children[1]),
                  read_spec(signature.at("out_spec"), module)};
  const Json* const names = io::find_member(signature, "forward_arg_names");
  for (std::size_t i = 0; i < trees.positional.keys.size(); ++i) {
    const bool is_named = names != nullptr && i < io::as_array(*names).size();
    trees.positional.keys[i] = {is_named ? io::as_string(io::as_array(*names)[i])
                                         : text("args_{}", i)};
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
