#include "frontends/aten/binding.h"

#include <algorithm>

namespace firesteel::aten {
namespace {

// These mean the same for every operator, so no lowering has to look at them.
void check_placement(std::string_view name, const Argument& argument) {
  if (is_none(argument)) return;
  const auto* word = std::get_if<std::string>(&argument);
  const auto* flag = std::get_if<bool>(&argument);
  if (name == "device") {  // A front end gives each device a graph of its own.
    support(word != nullptr && (word->starts_with("cpu") || word->starts_with("cuda")),
            "this device");
  }
  if (name == "layout") support(word != nullptr && *word == "strided", "this layout");
  if (name == "pin_memory") support(flag != nullptr && !*flag, "pinned memory");
  support(name != "generator", "a generator other than the default one");
}

std::vector<Argument*> find_operands(const Lowering& lowering, List& arguments) {
  std::vector<Argument*> operands;
  for (int position = 0; position < lowering.arity(); ++position) {
    Argument& argument = arguments[position];
    if (!lowering.is_operand(position) || is_none(argument)) continue;
    if (auto* list = std::get_if<List>(&argument)) {
      for (Argument& item : *list) operands.push_back(&item);
    } else {
      operands.push_back(&argument);
    }
  }
  return operands;
}

DType common_dtype(Rule rule, const std::vector<Term>& terms, DType default_dtype) {
  const DType first = terms[0].value.dtype();
  for (const Term& term : terms) {
    require(rule != Same || term.value.dtype() == first, "the dtypes {} and {} must be equal",
            name_of(first), name_of(term.value.dtype()));
  }
  if (rule == Keep || rule == First || rule == Same) return first;
  const DType promoted = result_type(terms, default_dtype);
  return rule == ToFloat && !is_float(part_type(promoted)) ? default_dtype : promoted;
}

}  // namespace

List bind_arguments(const Overload& overload, const Call& call) {
  const std::vector<Parameter>& parameters = overload.entry->parameters;
  const std::size_t count = parameters.size() + (overload.form == Form::Out ? 1 : 0);
  require(call.arguments.size() <= count, "it takes at most {} arguments", count);
  List arguments = call.arguments;
  std::size_t keywords_used = 0;
  const Parameter destination{"out", std::nullopt};
  for (std::size_t position = 0; position < count; ++position) {
    const Parameter& parameter = position < parameters.size() ? parameters[position] : destination;
    if (position == arguments.size()) {
      const auto keyword = std::ranges::find_if(
          call.keywords, [&](const auto& pair) { return pair.first == parameter.name; });
      const bool given = keyword != call.keywords.end();
      require(given || parameter.fallback, "the argument {} is missing", parameter.name);
      arguments.push_back(given ? keyword->second : *parameter.fallback);
      keywords_used += given ? 1 : 0;
    }
    check_placement(parameter.name, arguments[position]);
  }
  require(keywords_used == call.keywords.size(), "a keyword is unknown or repeated; it takes ({})",
          overload.entry->signature);
  return arguments;
}

void apply_rule(const Entry& entry, Context& context, List& arguments) {
  const Rule rule = entry.rule;
  const std::vector<Argument*> operands = find_operands(entry.lowering, arguments);
  if (operands.empty()) return;
  std::vector<Term> terms;
  for (const Argument* operand : operands) terms.push_back(to_term(context.graph, *operand));
  context.dtype = common_dtype(rule, terms, context.default_dtype);
  context.operand_dtype = rule >= Promote ? compute_type(context.dtype) : context.dtype;
  if (rule == Keep) return;

  Values values;
  for (const Term& term : terms) {
    const bool stays_wide =
        rule == First || ((rule == Arithmetic || rule == ToFloat) && term.value.rank() == 0);
    values.push_back(
        to(stays_wide ? term.value : to(term.value, context.dtype), context.operand_dtype));
  }
  if (entry.kind == Kind::Elementwise) expose_stretched_axes(values);
  // This is the kind of argument that hands a bare value on.
  for (std::size_t i = 0; i < operands.size(); ++i) *operands[i] = RunTimeNumber{values[i]};
}

Results lower(const Entry& entry, Context& context, List arguments) {
  apply_rule(entry, context, arguments);
  Results results = entry.lowering(context, arguments);
  for (auto& result : results) {
    auto* value = std::get_if<Value>(&result);
    if (value != nullptr && value->dtype() == context.operand_dtype)
      *value = to(*value, context.dtype);
  }
  return results;
}

}  // namespace firesteel::aten
