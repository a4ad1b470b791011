#include "frontends/pt2/import.h"

#include <algorithm>
#include <cctype>
#include <functional>
#include <set>
#include <stdexcept>
#include <utility>

#include "compiler/formula_writer.h"
#include "formats/json.h"
#include "frontends/pt2/guards.h"
#include "frontends/pt2/numbers.h"
#include "support/text.h"

namespace firesteel::pt2 {
namespace {

using io::Json;

[[noreturn]] void corrupt_program(std::string_view detail) {
  fail(ErrorKind::Invalid, "the program is corrupt: {}. Export the model again", detail);
}

// The member of an input's specification that has its name in the module, if it is a weight.
const char* weight_name_key(std::string_view kind) {
  if (kind == "parameter") return "parameter_name";
  if (kind == "buffer") return "buffer_name";
  return kind == "tensor_constant" ? "tensor_constant_name" : nullptr;
}

Constant constant_of(const aten::Argument& argument) {
  if (const auto* flag = std::get_if<bool>(&argument)) return *flag;
  if (const auto* size = std::get_if<Size>(&argument)) return size->constant();
  if (const auto* real = std::get_if<double>(&argument)) return *real;
  if (const auto* word = std::get_if<std::string>(&argument)) return *word;
  if (std::holds_alternative<aten::ComplexNumber>(argument)) {
    fail(ErrorKind::Unsupported, "a complex number must be passed or returned as a tensor");
  }
  return {};
}

// "output" alone, "output_1" in a tuple, "logits" or "hidden_states_0" under a key.
std::string output_name(const Path& path, std::set<std::string>& taken) {
  std::string name = join(path, std::identity(), "_");
  if (name.empty() || std::isdigit(static_cast<unsigned char>(name[0])) != 0) {
    name = name.empty() ? "output" : "output_" + name;
  }
  while (!taken.insert(name).second) name += '_';
  return name;
}

std::vector<GivenSize> find_given_sizes(const Json::array_t& specs, const Scope& scope) {
  std::vector<GivenSize> given;
  int input = 0;
  for (const Json& spec : specs) {
    const Json* const user = io::find_member(spec, "user_input");
    const Name name = user != nullptr ? name_in(user->at("arg")) : Name{};
    if (name.kind == Name::Kind::Constant) continue;
    const Json* const description = scope.description(name);
    if (description == nullptr ||
        (name.kind != Name::Kind::Tensor && name.kind != Name::Kind::Integer)) {
      fail(ErrorKind::Unsupported, "the input '{}' is neither a tensor nor an integer", name.name);
    }
    if (name.kind == Name::Kind::Integer) {
      given.push_back({description, input, runtime::Symbol::kValue});
    } else {
      int axis = 0;
      for (const Json& size : io::as_array(description->at("sizes")))
        given.push_back({&size, input, axis++});
    }
    ++input;
  }
  return given;
}

class Importer {
 public:
  Importer(const Archive& archive, const Json& program, bool for_gradients,
           std::int64_t smallest_size)
      : archive_(archive),
        program_(program),
        module_(program.at("graph_module")),
        input_specs_(io::as_array(module_.at("signature").at("input_specs"))),
        scope_(module_.at("graph")),
        symbols_(recorder_, find_given_sizes(input_specs_, scope_), program.at("range_constraints"),
                 smallest_size),
        nodes_(recorder_, symbols_, module_.at("graph"),
               for_gradients ? &description_.trainable : nullptr),
        formulas_(static_cast<int>(symbols_.list().size())) {}

  Imported run(bool keeps_to_kernels) && {
    if (keeps_to_kernels) recorder_.keep_to_kernels();
    description_.trees = read_call_trees(module_);
    for (const Json& spec : input_specs_) add_weight(spec);
    for (const Json& spec : input_specs_) add_input(spec);
    add_guards();
    nodes_.record(module_.at("graph"), scope_);
    description_.lacks = nodes_.lacks();
    if (description_.lacks.empty() && nodes_.has_skipped())
      corrupt_program("a value is used outside its loop");
    add_outputs();
    Graph graph = description_.lacks.empty() ? finish_graph() : Graph{};
    finish_description();
    return {std::move(description_), std::move(graph)};
  }

 private:
  runtime::Port make_port(std::string name, const Type& type) {
    runtime::Port port{std::move(name), type.dtype};
    for (const Size& size : type.shape) {
      const Range range = size.range();
      port.shape.push_back(
          {formulas_.add(size), to_string(size), std::max<std::int64_t>(range.low, 0), range.high});
    }
    return port;
  }

  void add_weight(const Json& spec) {
    const auto& [kind, details] = io::only_member(spec);
    const char* const key = weight_name_key(kind);
    if (key == nullptr) return;
    const std::string& name = io::as_string(details.at(key));
    const Name placeholder{Name::Kind::Tensor, io::as_string(details.at("arg").at("name"))};
    const StoredTensor stored = archive_.find_tensor(name);
    // Tied weights are one tensor under two names.
    const auto [entry, is_new] = weight_positions_.try_emplace(stored, weights_.size());
    if (is_new) {
      const Type type{stored.dtype, {stored.shape.begin(), stored.shape.end()}};
      const aten::Layout layout{{stored.strides.begin(), stored.strides.end()}, stored.offset};
      weights_.push_back(recorder_.input(type, layout, true));
      description_.signature.weights.push_back({name, stored.dtype, stored.shape});
      description_.stored.push_back(stored);
      const Json* const meta = scope_.description(placeholder);
      if (kind == "parameter" && meta != nullptr && meta->at("requires_grad").get<bool>()) {
        description_.trainable.push_back(static_cast<int>(entry->second));
      }
    }
    if (kind != "buffer") nodes_.protect(weights_[entry->second]);
    scope_.define(placeholder, weights_[entry->second]);
    writable_.emplace(std::pair("weight", name), weights_[entry->second]);
  }

  void add_input(const Json& spec) {
    const auto& [kind, details] = io::only_member(spec);
    if (weight_name_key(kind) != nullptr) return;
    if (kind == "token" || kind == "custom_obj") {
      if (kind == "custom_obj") {
        fail(ErrorKind::Unsupported,
             "it holds the pickled object '{}', and Firesteel never unpickles. Export the model "
             "without custom classes",
             io::as_string(details.at("custom_obj_name")));
      }
      scope_.define({Name::Kind::Tensor, io::as_string(details.at("arg").at("name"))},
                    make_token(recorder_));
      return;
    }
    const Json& argument = details.at(kind == "constant_input" ? "value" : "arg");
    const Name name = name_in(argument);
    Leaf& leaf = description_.input_leaves.emplace_back();
    GuardedInput& guarded = guarded_.emplace_back(GuardedInput{.name = name.name});
    if (name.kind == Name::Kind::Constant) {
      leaf.constant = constant_of(scope_.read(argument).value_or(aten::Argument{}));
      if (const auto* number = std::get_if<std::int64_t>(&leaf.constant)) guarded.number = *number;
      return;
    }
    if (kind != "user_input") corrupt_program("an input is of an unknown kind");
    leaf = {static_cast<int>(description_.signature.inputs.size()),
            name.kind != Name::Kind::Tensor};
    if (leaf.is_number) guarded.number = symbols_.size(*scope_.description(name));
    if (!leaf.is_number) guarded.tensor = symbols_.describe(*scope_.description(name));
    if (!guarded.number && !guarded.tensor) {
      fail(ErrorKind::Unsupported,
           "the sizes of the input '{}' cannot be solved for. Export each as a Dim, or as a "
           "multiple of one plus a constant",
           name.name);
    }
    const aten::Expected expected = guarded.tensor.value_or(aten::Expected{{DType::Int64, {}}});
    const aten::Tensor tensor = recorder_.input(expected.type, expected.layout);
    scope_.define(name, leaf.is_number ? aten::Argument(*guarded.number) : tensor);
    writable_.emplace(std::pair("input", name.name), tensor);
    description_.signature.inputs.push_back(make_port(name.name, expected.type));
    if (leaf.is_number) require_number(leaf.port, tensor, *guarded.number);
  }

  // An integer input may have been found equal to a constant or to a size.
  void require_number(int port, const aten::Tensor& given, const Size& number) {
    if (std::ranges::count(symbols_.list(), port, &runtime::Symbol::input) > 0) return;
    recorder_.call("aten._assert_async.msg",
                   {recorder_.call_one("aten.eq.Scalar", {given, number}),
                    text("the model was exported for the input '{}' being {}",
                         description_.signature.inputs[port].name, to_string(number))});
  }

  void add_guards() {
    std::vector<Path> paths = leaf_paths(description_.trees.positional);
    std::ranges::move(leaf_paths(description_.trees.keywords), std::back_inserter(paths));
    if (paths.size() != guarded_.size()) corrupt_program("its two lists of inputs differ");
    for (std::size_t i = 0; i < paths.size(); ++i) guarded_[i].path = std::move(paths[i]);
    const Json* const guards = io::find_member(program_, "guards_code");
    if (guards != nullptr && !symbols_.list().empty()) require_guards(*guards, guarded_, symbols_);
  }

  void add_outputs() {
    const std::vector<Path> paths = leaf_paths(description_.trees.outputs);
    std::set<std::string> taken;
    std::vector<std::pair<aten::Tensor, aten::Argument>> writes;
    for (const Json& spec : io::as_array(module_.at("signature").at("output_specs"))) {
      const auto& [kind, details] = io::only_member(spec);
      const std::size_t position = description_.output_leaves.size();
      if (kind == "user_output" && position < paths.size()) {
        add_output(details.at("arg"), output_name(paths[position], taken));
      } else if (kind.ends_with("_mutation")) {
        const std::string owner = kind.substr(0, kind.rfind('_'));
        const auto target = writable_.find({owner == "user_input" ? "input" : "weight",
                                            io::as_string(details.at(owner + "_name"))});
        if (target == writable_.end()) corrupt_program("it writes to a tensor that it lacks");
        // A copy, since the value may be a view of what another write changes.
        if (const auto value = scope_.value_of(io::as_string(details.at("arg").at("name")))) {
          writes.emplace_back(target->second, recorder_.call_one("aten.clone.default", {*value}));
        }
      } else if (kind != "token") {
        fail(ErrorKind::Unsupported, "an output of the kind {} is not supported", kind);
      }
    }
    if (paths.size() != description_.output_leaves.size()) {
      corrupt_program("its two lists of outputs differ");
    }
    for (const auto& [target, value] : writes)
      recorder_.call("aten.copy_.default", {target, value});
  }

  void add_output(const Json& argument, std::string label) {
    const Name name = name_in(argument);
    const std::optional<aten::Argument> value = scope_.read(argument);
    Leaf& leaf = description_.output_leaves.emplace_back();
    if (name.kind == Name::Kind::Constant) {
      leaf.constant = constant_of(value.value_or(aten::Argument{}));
      return;
    }
    std::vector<runtime::Port>& ports = description_.signature.outputs;
    leaf = {static_cast<int>(ports.size()), name.kind != Name::Kind::Tensor};
    if (!value) {
      if (description_.lacks.empty()) corrupt_program("an output has no value");
      ports.push_back(recorded_port(name, std::move(label)));
      return;
    }
    const aten::Tensor tensor =
        leaf.is_number ? number_to_tensor(recorder_, *value, dtype_of_number(name.kind))
                       : recorder_.call_one("aten.clone.default", {*value});
    ports.push_back(make_port(std::move(label), {tensor.dtype(), tensor.shape()}));
    returned_.push_back({tensor});
  }

  // What export says of an output that cannot be computed here.
  runtime::Port recorded_port(const Name& name, std::string label) {
    const Json* const meta = scope_.tensor_meta(name);
    if (meta == nullptr) return {std::move(label), dtype_of_number(name.kind)};
    Type type;
    try {
      type.dtype = read_dtype(meta->at("dtype"));
    } catch (const Error&) {
      label += " (of an unsupported dtype)";
    }
    runtime::Port port{std::move(label), type.dtype};
    for (const Json& item : io::as_array(meta->at("sizes"))) {
      const std::optional<Size> size = symbols_.size(item);
      port.shape.push_back(size ? make_port("", {type.dtype, {*size}}).shape[0]
                                : runtime::Dimension{formulas_.add(0), "?", 0, Range().high});
    }
    return port;
  }

  Graph finish_graph() {
    for (const auto& [holds, description] : recorder_.assumptions()) {
      is_found(holds) ? recorder_.require(holds, description)
                      : symbols_.require(holds, description);
    }
    Graph graph = recorder_.finish(returned_);
    limit_regions(graph);
    runtime::Signature& signature = description_.signature;
    signature.has_seed = recorder_.has_seed();
    // The exported strides have told the recorder what views see. What is passed is contiguous.
    for (Input& input : graph.inputs) {
      input.strides = contiguous_strides(graph.nodes[input.node].type.shape);
    }
    for (const Update& update : graph.updates) note_written(update.input);
    return graph;
  }

  void note_written(int input) {
    runtime::Signature& signature = description_.signature;
    if (input >= std::ssize(weights_)) {
      signature.inputs[input - weights_.size()].is_written = true;
      return;
    }
    signature.weights[input].is_written = true;
    const std::vector<StoredTensor>& stored = description_.stored;
    // torch.export.save puts all empty tensors in one entry.
    const auto has_elements_there = [&](const StoredTensor& tensor) {
      return tensor.entry == stored[input].entry && std::ranges::count(tensor.shape, 0) == 0;
    };
    if (has_elements_there(stored[input]) &&
        std::ranges::count_if(stored, has_elements_there) > 1) {
      fail(ErrorKind::Unsupported,
           "the model writes to '{}', which shares memory with another weight. Give it memory of "
           "its own with clone() before exporting",
           signature.weights[input].name);
    }
  }

  void finish_description() {
    runtime::Signature& signature = description_.signature;
    signature.symbols = symbols_.list();
    for (const SizeCondition& requirement : symbols_.requirements()) {
      signature.conditions.push_back({formulas_.add(requirement.holds), requirement.text});
    }
    signature.formulas = std::move(formulas_).finish();
    const Json& version = program_.at("schema_version");
    description_.schema_version =
        text("{}.{}", io::as_integer(version.at("major")), io::as_integer(version.at("minor")));
    if (const Json* torch = io::find_member(program_, "torch_version")) {
      description_.torch_version = io::as_string(*torch);
    }
  }

  const Archive& archive_;
  const Json& program_;
  const Json& module_;
  const Json::array_t& input_specs_;
  Description description_;
  aten::Recorder recorder_;
  Scope scope_;
  Symbols symbols_;
  NodeRecorder nodes_;
  FormulaWriter formulas_;

  std::vector<aten::Tensor> weights_;
  std::map<StoredTensor, std::size_t> weight_positions_;
  std::map<std::pair<std::string_view, std::string>, aten::Tensor> writable_;
  std::vector<GuardedInput> guarded_;
  std::vector<aten::Returned> returned_;
};

}  // namespace

Imported import_program(const Archive& archive, bool for_gradients, bool keeps_to_kernels) {
  return import_program(archive.read_program(), archive, for_gradients, keeps_to_kernels);
}

Imported import_program(const Json& program, const Archive& archive, bool for_gradients,
                        bool keeps_to_kernels) {
  // Export takes no size to be 0 or 1, and yet allows both. Most operators need no such assumption;
  // for those that do, the ranges shrink.
  const bool is_dynamic = !io::as_object(program.at("range_constraints")).empty();
  for (std::int64_t smallest_size = is_dynamic ? 0 : 2;; ++smallest_size) {
    const bool is_last = smallest_size == 2;
    try {
      Imported imported =
          Importer(archive, program, for_gradients, smallest_size).run(keeps_to_kernels);
      if (is_last || imported.description.lacks.empty()) return imported;
    } catch (const Error&) {
      if (is_last) throw;
    }
  }
}

std::string describe_lack(const std::string& name, const Lack& lack) {
  const std::string uses = lack.count == 1 ? "1 use" : text("{} uses", lack.count);
  if (lack.reason.starts_with(name)) return text("{} ({})", lack.reason, uses);
  return text("{} ({}{}{}){}{}", name, uses, lack.source.empty() ? "" : ", first at ", lack.source,
              lack.reason.empty() ? "" : ": ", lack.reason);
}

void require_no_lacks(const Lacks& lacks) {
  if (lacks.empty()) return;
  const auto line = [](const auto& entry) {
    return text("\n  {}", describe_lack(entry.first, entry.second));
  };
  fail(ErrorKind::Unsupported,
       "it uses {} unsupported operator{}:{}\nReplace them in the model, or try "
       "run_decompositions() on the exported program before saving it",
       lacks.size(), lacks.size() == 1 ? "" : "s", join(lacks, line, ""));
}

}  // namespace firesteel::pt2
