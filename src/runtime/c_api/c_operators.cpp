// A custom operator that is written in C, as one of C++.

#include <algorithm>
#include <deque>
#include <new>
#include <optional>

#include "runtime/c_api/custom_operators.h"
#include "support/message.h"

namespace firesteel::runtime {
namespace {

static_assert(std::variant_size_v<decltype(CustomArgument::value)> == FIRESTEEL_ARGUMENT_LIST + 1);

firesteel_tensor c_tensor(const Tensor& tensor) {
  return {tensor.data(), static_cast<std::size_t>(tensor.byte_count()),
          static_cast<firesteel_dtype>(tensor.dtype()), tensor.dim(), tensor.shape().data()};
}

class CallInC : public firesteel_call {
 public:
  explicit CallInC(CustomCall& call) : firesteel_call{}, call_(&call) {
    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      firesteel_tensor& output = outputs_.emplace_back(c_tensor(call.outputs[i]));
      output.shape = call.shapes[i].data();
      if (is_open(i)) output.data = nullptr;
    }
    name = call.name.c_str();
    arguments = convert(call.arguments);
    argument_count = call.arguments.size();
    outputs = outputs_.data();
    output_count = outputs_.size();
    find = find_argument;
    allocate = allocate_output;
  }

  // `failure` is what the operator has returned.
  void finish(const char* failure) const {
    if (refusal_ && refusal_->kind() == ErrorKind::OutOfMemory) throw Error(*refusal_);
    if (refusal_) throw OperatorFailure(refusal_->what());
    if (failure != nullptr) throw OperatorFailure(failure);
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      if (!is_open(i) || outputs_[i].data != nullptr) continue;
      throw OperatorFailure(io::concatenate("it has not allocated its output ", i));
    }
  }

 private:
  bool is_open(std::size_t output) const {
    return std::ranges::count(call_->shapes[output], -1) > 0;
  }

  const firesteel_argument* convert(const CustomArgument::List& list) {
    std::vector<firesteel_argument>& converted = lists_.emplace_back();
    for (const CustomArgument& given : list) {
      firesteel_argument own{given.name.c_str(),
                             static_cast<firesteel_argument_kind>(given.value.index()),
                             given.is_written ? 1 : 0};
      if (const auto* flag = std::get_if<bool>(&given.value)) own.integer = *flag ? 1 : 0;
      if (const auto* integer = std::get_if<std::int64_t>(&given.value)) own.integer = *integer;
      const auto* const real = std::get_if<double>(&given.value);
      own.real = real != nullptr ? *real : static_cast<double>(own.integer);
      if (const auto* word = std::get_if<std::string>(&given.value)) own.string = word->c_str();
      if (const auto* tensor = std::get_if<Tensor>(&given.value)) own.tensor = c_tensor(*tensor);
      if (const auto* items = std::get_if<CustomArgument::List>(&given.value)) {
        own.items = convert(*items);
        own.item_count = items->size();
      }
      converted.push_back(own);
    }
    return converted.data();
  }

  static const firesteel_argument* find_argument(const firesteel_call* call, const char* wanted) {
    const CustomCall& own = *static_cast<const CallInC*>(call)->call_;
    const CustomArgument* const found = wanted != nullptr ? own.find(wanted) : nullptr;
    return found != nullptr ? call->arguments + (found - own.arguments.data()) : nullptr;
  }

  // No exception may pass through C.
  static void* allocate_output(const firesteel_call* call, std::size_t output,
                               const std::int64_t* shape) {
    const auto& self = *static_cast<const CallInC*>(call);
    try {
      if (output >= self.outputs_.size() || !self.is_open(output) || shape == nullptr) {
        io::refuse("it cannot choose the shape of an output ", output);
      }
      Tensor& tensor = self.call_->outputs[output];
      tensor = Tensor::empty(tensor.dtype(), {shape, shape + tensor.dim()});
      self.outputs_[output] = c_tensor(tensor);
      return tensor.data();
    } catch (const Error& error) {
      self.refusal_ = error;
    } catch (const std::bad_alloc&) {
      self.refusal_.emplace(ErrorKind::OutOfMemory, "there is not enough memory");
    }
    return nullptr;
  }

  CustomCall* call_;
  std::deque<std::vector<firesteel_argument>> lists_;
  mutable std::vector<firesteel_tensor> outputs_;
  mutable std::optional<Error> refusal_;
};

}  // namespace

CustomOperator from_c_operator(firesteel_operator function, void* user_data) {
  if (function == nullptr) return {};
  return [function, user_data](CustomCall& call) {
    const CallInC in_c(call);
    in_c.finish(function(&in_c, user_data));
  };
}

}  // namespace firesteel::runtime
