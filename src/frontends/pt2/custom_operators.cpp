// Operators from outside PyTorch become calls out, which runtime/executable/custom_operators.cpp
// answers with whatever has been registered under their names.
#include <algorithm>
#include <map>
#include <utility>

#include "formats/json.h"
#include "frontends/aten/tensor.h"
#include "frontends/pt2/archive.h"
#include "frontends/pt2/nodes.h"
#include "frontends/pt2/numbers.h"
#include "support/routine_call.h"
#include "support/text.h"

namespace firesteel::pt2 {

using io::Json;

namespace {

// Turns arguments into the settings, sizes and operands of a call out.
class ArgumentWriter {
 public:
  ArgumentWriter(aten::Recorder& recorder, aten::CallOut& call)
      : recorder_(recorder), call_(call) {}

  // The new contents of each of these are a result, after those that the call had at first.
  const std::vector<aten::Tensor>& written() const { return written_; }

  Json write(const aten::Argument& argument, bool is_written) {
    if (const auto* list = std::get_if<aten::List>(&argument)) {
      Json items = Json::array();
      for (const aten::Argument& item : *list) items.push_back(write(item, is_written));
      return items;
    }
    if (const auto* tensor = std::get_if<aten::Tensor>(&argument)) {
      Json entry = Json::object({{"tensor", add_operand(*tensor)}});
      if (!is_written || aten::overlaps_itself(*tensor)) return entry;
      entry["written"] = call_.results.size();
      call_.results.push_back({{tensor->dtype(), tensor->shape()}});
      written_.push_back(*tensor);
      return entry;
    }
    if (const auto* size = std::get_if<Size>(&argument)) {
      if (size->is_constant()) return size->constant();
      call_.callee.arguments.push_back(*size);
      return Json::object({{"size", call_.callee.arguments.size() - 1}});
    }
    if (const auto* number = std::get_if<aten::RunTimeNumber>(&argument)) {
      const aten::Tensor tensor = number_to_tensor(recorder_, argument, number->value.dtype());
      return Json::object({{"number", add_operand(tensor)}});
    }
    if (const auto* real = std::get_if<double>(&argument)) {
      return Json::object({{"real", real_argument(*real)}});
    }
    if (const auto* flag = std::get_if<bool>(&argument)) return *flag;
    if (const auto* word = std::get_if<std::string>(&argument)) return *word;
    if (const auto* dtype = std::get_if<DType>(&argument)) return std::string(name_of(*dtype));
    if (const auto* number = std::get_if<aten::ComplexNumber>(&argument)) {
      const Json parts =
          Json::array({real_argument(number->real), real_argument(number->imaginary)});
      return Json::object({{"complex", parts}});
    }
    return nullptr;
  }

 private:
  std::size_t add_operand(const aten::Tensor& tensor) {
    call_.operands.push_back(tensor);
    return call_.operands.size() - 1;
  }

  aten::Recorder& recorder_;
  aten::CallOut& call_;
  std::vector<aten::Tensor> written_;
};

// Tensors that share memory each come back as a copy. Only what has changed in one is stored, so
// that it does not undo the changes in another.
void store_written(aten::Recorder& recorder, std::span<const aten::Tensor> targets,
                   std::span<const aten::Argument> contents) {
  std::vector<std::optional<aten::Tensor>> unchanged;
  for (const aten::Tensor& target : targets) {
    const auto shares = [&](const aten::Tensor& other) { return target.shares_memory_with(other); };
    unchanged.push_back(
        std::ranges::count_if(targets, shares) == 1
            ? std::nullopt
            : std::optional(recorder.call_one(
                  "aten.isclose.default", {contents[unchanged.size()], target, 0.0, 0.0, true})));
  }
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const std::optional<aten::Tensor>& keeps = unchanged[i];
    const aten::Argument merged =
        keeps ? recorder.call_one("aten.where.self", {*keeps, targets[i], contents[i]})
              : contents[i];
    recorder.call("aten.copy_.default", {targets[i], merged});
  }
}

// `ticket` has the shape that the callee chose, and then what it needs to hand the tensor over.
aten::Argument fetch_result(aten::Recorder& recorder, const aten::CallOut& first,
                            const aten::Tensor& ticket, DType dtype,
                            std::span<const std::optional<Size>> known) {
  Type type{dtype};
  for (const std::optional<Size>& size : known) {
    if (size && size->is_constant()) {
      type.shape.push_back(*size);
      continue;
    }
    const aten::Tensor chosen =
        recorder.call_one("aten.select.int", {ticket, Size(0), Size(type.rank())});
    type.shape.push_back(recorder.find_size(chosen, {.low = 0}, kTypicalSize, first.source));
  }
  return recorder
      .call_out({{first.callee.name, R"({"fetch":true})"}, {ticket}, {{type}}, true, first.source})
      .at(0);
}

// The settings with which auto_functionalized_v2 says what part of which base a written argument
// is, such as _y_base_index and _y_size for y.
class ViewSettings {
 public:
  ViewSettings(aten::Recorder& recorder, std::map<std::string, aten::Argument> settings,
               const aten::List& bases)
      : recorder_(recorder), settings_(std::move(settings)), bases_(bases) {}

  // The written arguments by name. Afterwards `has` is false for each setting that served them.
  std::vector<std::pair<std::string, aten::Argument>> take_all(std::span<const std::string> keys) {
    std::vector<std::pair<std::string, aten::Argument>> arguments;
    for (const std::string& key : keys) {
      const std::string_view ending = key.ends_with(kLength) ? kLength : kBase;
      if (!has(key) || !key.starts_with('_') || !key.ends_with(ending) || key == ending) continue;
      const std::string prefix = key.substr(0, key.size() - ending.size());
      arguments.emplace_back(prefix.substr(1),
                             ending == kBase ? take_view(prefix) : take_list(prefix));
    }
    return arguments;
  }

  bool has(const std::string& key) const { return settings_.contains(key); }

 private:
  static constexpr std::string_view kLength = "_length";
  static constexpr std::string_view kBase = "_base_index";

  aten::Argument take(const std::string& prefix, std::string_view ending) {
    auto entry = settings_.extract(prefix + std::string(ending));
    if (entry.empty()) {
      fail(ErrorKind::Invalid, "the program is corrupt: a custom operator lacks {}{}", prefix,
           ending);
    }
    return std::move(entry.mapped());
  }

  aten::Argument take_list(const std::string& prefix) {
    const aten::Argument length = take(prefix, kLength);
    const auto* const count = std::get_if<Size>(&length);
    if (count == nullptr) return {};
    aten::List views;
    while (std::ssize(views) < count->constant()) {
      views.push_back(take_view(text("{}_{}", prefix, views.size())));
    }
    return views;
  }

  aten::Argument take_view(const std::string& prefix) {
    const aten::Argument index = take(prefix, kBase);
    const auto* const position = std::get_if<Size>(&index);
    if (position == nullptr) return {};
    if (position->constant() < 0 || position->constant() >= std::ssize(bases_)) {
      fail(ErrorKind::Invalid, "the program is corrupt: a custom operator writes to no tensor");
    }
    aten::List operands = {bases_[position->constant()]};
    const auto view = [&](std::string_view name, std::initializer_list<std::string_view> endings) {
      for (const std::string_view ending : endings) operands.push_back(take(prefix, ending));
      return recorder_.call_one(name, operands);
    };
    if (has(prefix + "_storage_offset")) {
      return view("aten.as_strided.default", {"_size", "_stride", "_storage_offset"});
    }
    if (has(prefix + "_slice_dim")) {
      return view("aten.slice.Tensor", {"_slice_dim", "_slice_start", "_slice_end"});
    }
    settings_.erase(prefix + "_alias");
    return operands[0];
  }

  aten::Recorder& recorder_;
  std::map<std::string, aten::Argument> settings_;
  const aten::List& bases_;
};

}  // namespace

aten::List NodeRecorder::call_custom(const Node& node, std::span<const Name> outputs,
                                     std::span<const CustomArgument> arguments,
                                     const Scope& scope) {
  // Nothing says that it is pure, so it is called as often as in eager.
  aten::CallOut call{.callee = {node.target}, .has_effects = true, .source = node.source};
  Json settings = Json::object({{"arguments", Json::array()}});
  // The results whose sizes the callee chooses, with the sizes that are known.
  std::map<std::size_t, std::pair<DType, std::vector<std::optional<Size>>>> open;
  for (const Name& output : outputs) {
    if (output.kind == Name::Kind::Constant) continue;
    if (output.kind != Name::Kind::Tensor) {
      call.results.push_back({{dtype_of_number(output.kind), {}}});
      continue;
    }
    const Json* const meta = scope.description(output);
    if (meta == nullptr) {
      fail(ErrorKind::Invalid, "the program is corrupt: a result of {} has no type", node.target);
    }
    if (const std::optional<aten::Expected> expected = symbols_.describe(*meta)) {
      call.results.push_back(*expected);
      continue;
    }
    auto& [dtype, sizes] = open[call.results.size()];
    dtype = read_dtype(meta->at("dtype"));
    Json shape = Json::array();
    for (const Json& item : io::as_array(meta->at("sizes"))) {
      const std::optional<Size>& size = sizes.emplace_back(symbols_.size(item));
      shape.push_back(size && size->is_constant() ? Json(size->constant()) : Json());
    }
    settings["open"].push_back(Json::object({{"result", call.results.size()},
                                             {"dtype", std::string(name_of(dtype))},
                                             {"shape", std::move(shape)}}));
    call.results.push_back({{DType::Int64, {std::ssize(sizes) + 1}}});
  }
  settings["outputs"] = call.results.size();
  ArgumentWriter writer(recorder_, call);
  for (const auto& [name, value, is_keyword, is_written] : arguments) {
    Json entry = Json::array({name, writer.write(value, is_written)});
    if (is_keyword) entry.push_back(true);
    settings["arguments"].push_back(std::move(entry));
  }
  call.callee.settings = io::dump(settings);

  aten::List given = recorder_.call_out(call);
  store_written(recorder_, writer.written(), std::span(given).last(writer.written().size()));
  for (const auto& [position, type] : open) {
    given[position] = fetch_result(recorder_, call, std::get<aten::Tensor>(given[position]),
                                   type.first, type.second);
  }
  aten::List results;
  auto next = given.begin();
  for (const Name& output : outputs) {
    if (output.kind == Name::Kind::Constant) {
      results.emplace_back();
    } else if (output.kind == Name::Kind::Tensor) {
      results.push_back(*next++);
    } else {
      results.push_back(recorder_.call("aten.item.default", {*next++}).at(0));
    }
  }
  return results;
}

// A file has no schemas, and says what an operator writes only after run_decompositions(). Else an
// operator that gives nothing, or that is named as in-place ones are, may write to its tensors.
NodeRecorder::Results NodeRecorder::record_custom(const Node& node, const Scope& scope,
                                                  bool is_functional) {
  const bool gives_nothing = std::ranges::all_of(
      node.outputs, [](const Name& output) { return output.kind == Name::Kind::Constant; });
  const bool may_write =
      !is_functional && (gives_nothing || node.target.find("_.") != std::string::npos);
  const auto is_protected = [&](const aten::Argument& argument) {
    const auto* const tensor = std::get_if<aten::Tensor>(&argument);
    return tensor != nullptr && std::ranges::any_of(protected_, [&](const aten::Tensor& weight) {
             return tensor->shares_memory_with(weight);
           });
  };
  std::vector<CustomArgument> arguments;
  for (const Json& input : node.inputs) {
    std::optional<aten::Argument> value = read(input, scope);
    if (!value) return std::nullopt;
    const auto* const list = std::get_if<aten::List>(&*value);
    const bool is_written = may_write && !is_protected(*value) &&
                            (list == nullptr || std::ranges::none_of(*list, is_protected));
    arguments.push_back(
        {io::as_string(input.at("name")), std::move(*value), !is_positional(input), is_written});
  }
  return call_custom(node, node.outputs, arguments, scope);
}

// auto_functionalized_v2(operator, its other arguments, the views, _all_bases) gives the operator's
// results and then the new contents of the bases.
NodeRecorder::Results NodeRecorder::record_functionalized(Node& node, const Scope& scope) {
  if (node.inputs.empty())
    fail(ErrorKind::Invalid, "the program is corrupt: a call has no operator");
  node.set_target(io::as_string(node.inputs[0].at("arg").at("as_operator")));
  if (!node.is_custom) fail(ErrorKind::Unsupported, "it cannot be called for its writes");
  std::vector<std::string> keys;
  std::map<std::string, aten::Argument> settings;
  aten::List bases;
  for (const Json& input : node.inputs.subspan(1)) {
    const std::string& key = io::as_string(input.at("name"));
    std::optional<aten::Argument> value = read(input, scope);
    if (!value) return std::nullopt;
    if (auto* list = std::get_if<aten::List>(&*value); list != nullptr && key == "_all_bases") {
      bases = std::move(*list);
    } else {
      settings.emplace(keys.emplace_back(key), std::move(*value));
    }
  }
  if (bases.size() > node.outputs.size()) {
    fail(ErrorKind::Invalid, "the program is corrupt: {} has too few results", node.target);
  }
  const std::size_t count = node.outputs.size() - bases.size();
  for (std::size_t i = 0; i < bases.size(); ++i) {
    // The views are in terms of the base's strides, which the copy gets from its description.
    bases[i] = adopt(recorder_.call_one("aten.clone.default", {bases[i]}), node.outputs[count + i],
                     scope, node.source);
  }
  ViewSettings views(recorder_, settings, bases);
  const auto written = views.take_all(keys);
  std::vector<CustomArgument> arguments;
  for (const std::string& key : keys) {
    if (views.has(key)) arguments.push_back({key, settings.at(key)});
  }
  for (const auto& [name, view] : written) arguments.push_back({name, view, true, true});
  aten::List results = call_custom(node, std::span(node.outputs).first(count), arguments, scope);
  results.insert(results.end(), bases.begin(), bases.end());
  return results;
}

}  // namespace firesteel::pt2
