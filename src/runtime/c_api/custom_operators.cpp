#include "runtime/c_api/custom_operators.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "formats/json.h"
#include "runtime/tensor/tensors.h"
#include "support/message.h"
#include "support/number.h"

namespace firesteel::runtime {
namespace {

constexpr std::int64_t kChosenSize = -1;

struct OpenOutput {
  DType dtype;
  std::vector<std::int64_t> shape;
  std::size_t ticket;
};

DType dtype_named(std::string_view name) {
  for (int number = 0; number <= static_cast<int>(DType::Complex128); ++number) {
    if (name_of(static_cast<DType>(number)) == name) return static_cast<DType>(number);
  }
  throw Error(ErrorKind::Internal, io::concatenate("there is no dtype ", name));
}

Tensor as_tensor(const CallOut::Tensor& tensor) {
  return Tensor::view(tensor.data, tensor.dtype, tensor.shape);
}

void copy_elements(const Tensor& source, void* destination) {
  if (source.byte_count() > 0) std::memmove(destination, source.data(), source.byte_count());
}

// Kernels expect a true bool to be 1.
void settle_bools(const CallOut::Tensor& result) {
  if (result.dtype != DType::Bool) return;
  const std::span bytes(static_cast<std::uint8_t*>(result.data), as_tensor(result).byte_count());
  for (std::uint8_t& byte : bytes) byte = byte != 0 ? 1 : 0;
}

CustomArgument decode_argument(const io::Json& value, const CallOut& call) {
  if (value.is_null()) return {};
  if (value.is_boolean()) return {.value = value.get<bool>()};
  if (value.is_number()) return {.value = io::as_integer(value)};
  if (value.is_string()) return {.value = io::as_string(value)};
  if (value.is_array()) {
    CustomArgument::List items;
    for (const io::Json& item : value) items.push_back(decode_argument(item, call));
    return {.value = std::move(items)};
  }
  const auto member = [&](const char* key) { return io::as_integer(value.at(key)); };
  if (value.contains("real")) return {.value = std::bit_cast<double>(member("real"))};
  if (const io::Json* const parts = io::find_member(value, "complex")) {
    const Tensor number = Tensor::empty(DType::Complex128, {});
    for (const int i : {0, 1}) {
      static_cast<double*>(number.data())[i] = std::bit_cast<double>(io::as_integer(parts->at(i)));
    }
    return {.value = number};
  }
  if (value.contains("size")) return {.value = call.arguments.at(member("size"))};
  if (value.contains("number")) {
    const CallOut::Tensor& operand = call.operands.at(member("number"));
    const Number number = load_number(operand.data, operand.dtype);
    if (operand.dtype == DType::Bool) return {.value = as_double(number) != 0};
    return std::visit([](auto plain) { return CustomArgument{.value = plain}; }, number);
  }
  const Tensor operand = as_tensor(call.operands.at(member("tensor")));
  if (!value.contains("written")) return {.value = operand};
  const CallOut::Tensor& result = call.results.at(member("written"));
  copy_elements(operand, result.data);
  return {.value = as_tensor(result), .is_written = true};
}

// Throws unless it is what export expected of the output at `position`.
Tensor checked_output(const Tensor& given, std::size_t position, DType dtype,
                      std::span<const std::int64_t> shape) {
  const auto agrees = [](std::int64_t size, std::int64_t wanted) {
    return wanted == kChosenSize || size == wanted;
  };
  if (given.dtype() != dtype || !std::ranges::equal(given.shape(), shape, agrees)) {
    throw OperatorFailure(io::concatenate("its output ", position, " is ", given.dtype(),
                                          given.shape(), ", but export expected ", dtype, shape));
  }
  return io::packed(given);
}

std::string describe_operands(const CallOut& call) {
  std::string list;
  for (const CallOut::Tensor& operand : call.operands) {
    list += io::concatenate(list.empty() ? " on " : ", ", operand.dtype, operand.shape);
  }
  return list;
}

std::string at_place(const std::string& name, const std::string& place) {
  return place.empty() ? name : name + " at " + place;
}

}  // namespace

std::string operator_name(std::string_view spelling) {
  constexpr std::string_view kStart = "torch.ops.";
  constexpr std::string_view kEnd = ".default";
  if (spelling.starts_with(kStart)) spelling.remove_prefix(kStart.size());
  std::string name(spelling);
  const std::size_t dot = name.find('.');
  if (dot != std::string::npos && name.find("::") == std::string::npos) name.replace(dot, 1, "::");
  if (name.ends_with(kEnd)) name.resize(name.size() - kEnd.size());
  return name;
}

std::string place_in(std::string_view source) {
  constexpr std::string_view kAt = " at ";
  const std::size_t start = source.find(kAt);
  return std::string(start == std::string_view::npos ? "" : source.substr(start + kAt.size()));
}

void require_operators(const std::map<std::string, std::string>& needed, const OperatorTable& table,
                       std::string_view remedy) {
  std::string list;
  int count = 0;
  for (const auto& [name, place] : needed) {
    if (!table.contains(name)) list += (count++ > 0 ? ", " : "") + at_place(name, place);
  }
  if (count == 0) return;
  throw Error(
      ErrorKind::Unsupported,
      io::concatenate("the model calls ",
                      count == 1 ? "a custom operator that is" : "custom operators that are",
                      " not defined: ", list, ". Define ", count == 1 ? "it" : "them", " with ",
                      remedy));
}

std::map<std::string, std::string> operators_of(const Plan& plan) {
  std::map<std::string, std::string> names;
  for (const Control& control : plan.controls) {
    if (control.action != Control::Action::CallOut) continue;
    names.emplace(operator_name(control.callee.name), place_in(control.source));
  }
  return names;
}

// A step that calls out.
struct CustomOperators::Site {
  std::string name;
  std::string place;
  io::Json settings;
  std::map<std::size_t, OpenOutput> open;  // By position among the results.
};

CustomOperators::CustomOperators(Hooks& hooks, OperatorTable table, std::string remedy)
    : table_(std::move(table)), remedy_(std::move(remedy)) {
  hooks.before_run = [this](const Plan& plan) { begin_run(plan); };
  hooks.call_out = [this](const CallOut& call) { answer(call); };
}

CustomOperators::~CustomOperators() = default;

void CustomOperators::define(std::string_view name, CustomOperator function) {
  if (!function) io::refuse("the custom operator ", name, " needs a function");
  require_idle();
  table_[operator_name(name)] = std::move(function);
}

void CustomOperators::require_idle() const {
  if (is_calling_)
    io::refuse("a custom operator cannot use the program or context that is calling it");
}

// Before the first step, so that a missing operator leaves the state as it is.
void CustomOperators::begin_run(const Plan& plan) {
  require_idle();
  for (const Control& control : plan.controls) {
    if (control.action != Control::Action::CallOut || sites_.contains(&control.callee)) continue;
    Site site{operator_name(control.callee.name), place_in(control.source),
              io::parse_json(control.callee.settings)};
    if (!table_.contains(site.name)) require_operators(operators_of(plan), table_, remedy_);
    if (const io::Json* const open = io::find_member(site.settings, "open")) {
      for (const io::Json& described : io::as_array(*open)) {
        OpenOutput output{dtype_named(io::as_string(described.at("dtype"))), {}, held_.size()};
        for (const io::Json& size : io::as_array(described.at("shape"))) {
          output.shape.push_back(size.is_null() ? kChosenSize : io::as_integer(size));
        }
        site.open.emplace(io::as_integer(described.at("result")), std::move(output));
        held_.emplace_back();
      }
    }
    sites_.emplace(&control.callee, std::make_unique<const Site>(std::move(site)));
  }
}

void CustomOperators::answer(const CallOut& call) {
  const Site& site = *sites_.at(&call.callee);
  const std::unique_ptr<bool, void (*)(bool*)> calling(&is_calling_,
                                                       [](bool* flag) { *flag = false; });
  is_calling_ = true;
  try {
    if (site.settings.contains("fetch")) {
      fetch(call);
    } else {
      call_operator(site, call);
    }
  } catch (const OperatorFailure& failure) {
    throw Error(ErrorKind::Runtime,
                io::concatenate("the custom operator ", at_place(site.name, site.place), " failed",
                                describe_operands(call), ": ", failure.what()));
  }
  std::ranges::for_each(call.results, settle_bools);
}

void CustomOperators::call_operator(const Site& site, const CallOut& call) {
  CustomCall own{site.name};
  for (const io::Json& entry : io::as_array(site.settings.at("arguments"))) {
    CustomArgument& argument = own.arguments.emplace_back(decode_argument(entry.at(1), call));
    argument.name = io::as_string(entry.at(0));
    argument.is_keyword = entry.size() > 2 && entry[2].get<bool>();
  }
  const auto count = static_cast<std::size_t>(io::as_integer(site.settings.at("outputs")));
  for (std::size_t i = 0; i < count; ++i) {
    const auto open = site.open.find(i);
    if (open == site.open.end()) {
      own.shapes.push_back(own.outputs.emplace_back(as_tensor(call.results.at(i))).shape());
      continue;
    }
    std::vector<std::int64_t> shape = own.shapes.emplace_back(open->second.shape);
    std::ranges::replace(shape, kChosenSize, 0);
    own.outputs.push_back(Tensor::empty(open->second.dtype, std::move(shape)));
  }

  table_.at(site.name)(own);

  if (own.outputs.size() != count) {
    throw OperatorFailure(
        io::concatenate("it gave ", own.outputs.size(), " outputs, but export expected ", count));
  }
  for (std::size_t i = 0; i < count; ++i) {
    const CallOut::Tensor& result = call.results[i];
    const auto open = site.open.find(i);
    if (open == site.open.end()) {
      const Tensor output = checked_output(own.outputs[i], i, result.dtype, result.shape);
      if (output.data() != result.data) copy_elements(output, result.data);
      continue;
    }
    // A copy, since it may be a view of an operand.
    const auto& [dtype, shape, ticket] = open->second;
    held_[ticket] = io::copy_of(checked_output(own.outputs[i], i, dtype, shape));
    *std::ranges::copy(held_[ticket].shape(), static_cast<std::int64_t*>(result.data)).out =
        static_cast<std::int64_t>(ticket);
  }
}

void CustomOperators::fetch(const CallOut& call) {
  const CallOut::Tensor& result = call.results.at(0);
  const std::int64_t ticket =
      static_cast<const std::int64_t*>(call.operands.at(0).data)[result.shape.size()];
  // It stays, since a loop may fetch it again.
  const Tensor& output = held_.at(ticket);
  if (output.dtype() != result.dtype || output.shape() != result.shape) {
    throw OperatorFailure(io::concatenate("an output is ", output.dtype(), output.shape(),
                                          ", but export expected ", result.dtype, result.shape));
  }
  copy_elements(output, result.data);
}

}  // namespace firesteel::runtime
