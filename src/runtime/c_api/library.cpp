// The functions of a built library. Its build renames prefix_* and hides every other symbol.

#pragma GCC visibility push(default)
#include "runtime/c_api/library.h"
#pragma GCC visibility pop

#include <algorithm>
#include <array>
#include <cstdio>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <utility>

#include "firesteel/interrupted.h"
#include "runtime/c_api/cpu.h"
#include "runtime/c_api/custom_operators.h"
#include "runtime/c_api/package.h"
#include "runtime/c_api/weights_file.h"
#include "runtime/executable/context.h"
#include "runtime/tensor/tensors.h"
#include "support/message.h"

extern "C" const firesteel::runtime::Embedded firesteel_embedded;

struct prefix_model {  // NOLINT(readability-identifier-naming)
  std::shared_ptr<const firesteel::runtime::Model> shared;
  const char* cpu;
};

struct prefix_context {  // NOLINT(readability-identifier-naming)
  struct Output {
    std::vector<std::int64_t> shape;
    firesteel::runtime::Allocation memory;
    firesteel::Tensor found;  // In the place of `memory`, if the run sizes it.
  };
  prefix_context(std::shared_ptr<const firesteel::runtime::Model> model, int threads)
      : context(std::move(model), threads),
        operators(context.hooks(), {}, "this library's _context_define_operator"),
        outputs(context.model().signature().outputs.size()) {}

  firesteel::runtime::Context context;
  firesteel::runtime::CustomOperators operators;
  std::vector<Output> outputs;
  std::span<std::byte> workspace;
};

namespace firesteel::runtime {
namespace {

static_assert(FIRESTEEL_BOOL == static_cast<int>(DType::Bool) &&
              FIRESTEEL_INT64 == static_cast<int>(DType::Int64) &&
              FIRESTEEL_BFLOAT16 == static_cast<int>(DType::BFloat16) &&
              FIRESTEEL_FLOAT64 == static_cast<int>(DType::Float64) &&
              FIRESTEEL_COMPLEX128 == static_cast<int>(DType::Complex128));

constexpr std::size_t kWorkspaceAlignment = runtime::Allocation::kAlignment;

thread_local std::array<char, 2048> last_error;

firesteel_status report(firesteel_status status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

// No exception may reach a C caller. `if_invalid` is the status for what `action` refuses.
template <typename Action>
firesteel_status guard(firesteel_status if_invalid, Action action) {
  try {
    action();
    return FIRESTEEL_OK;
  } catch (const Interrupted& error) {
    return report(FIRESTEEL_INTERRUPTED, error.what());
  } catch (const Error& error) {
    switch (error.kind()) {
      case ErrorKind::OutOfMemory: return report(FIRESTEEL_OUT_OF_MEMORY, error.what());
      case ErrorKind::Index:
      case ErrorKind::Runtime: return report(FIRESTEEL_RUN_FAULT, error.what());
      case ErrorKind::Internal: return report(FIRESTEEL_INTERNAL_ERROR, error.what());
      default: return report(if_invalid, error.what());
    }
  } catch (const std::bad_alloc&) {
    return report(FIRESTEEL_OUT_OF_MEMORY, "there is not enough memory");
  } catch (const std::exception& error) {
    return report(FIRESTEEL_INTERNAL_ERROR, error.what());
  }
}

// The package with its functions, and its ports as C sees them.
class Contents {
 public:
  static const Contents& get() {
    static const Contents contents;
    return contents;
  }

  Package package = decode({firesteel_embedded.package, firesteel_embedded.package_bytes});
  std::vector<firesteel_port> inputs;
  std::vector<firesteel_port> outputs;
  std::vector<std::string> operators;

 private:
  Contents() {
    const runtime::KernelFunction* function = firesteel_embedded.functions;
    for (Variant& variant : package.variants) {
      std::vector plans = {&variant.code.main, &variant.code.prepare, &variant.rounding};
      for (Check& check : variant.checks) {
        plans.insert(plans.end(), {&check.code.main, &check.code.prepare});
      }
      for (Plan* plan : plans) {
        for (Step& step : plan->steps) step.function = *function++;
      }
    }
    for (const Port& port : package.signature.inputs) inputs.push_back(describe(port));
    for (const Port& port : package.signature.outputs) outputs.push_back(describe(port));
    for (const auto& [name, source] : operators_of(package.variants.at(0).code.main)) {
      operators.push_back(name);
    }
  }

  firesteel_port describe(const Port& port) {
    auto& [shape, minimum, maximum, formulas] = arrays_.emplace_back();
    for (const Dimension& size : port.shape) {
      shape.push_back(size.minimum == size.maximum ? size.minimum : -1);
      minimum.push_back(size.minimum);
      maximum.push_back(size.maximum);
      formulas.push_back(size.text.c_str());
    }
    return {port.name.c_str(),
            static_cast<firesteel_dtype>(port.dtype),
            static_cast<std::int32_t>(shape.size()),
            shape.data(),
            minimum.data(),
            maximum.data(),
            formulas.data(),
            port.is_written ? 1 : 0};
  }

  struct Arrays {
    std::vector<std::int64_t> shape;
    std::vector<std::int64_t> minimum;
    std::vector<std::int64_t> maximum;
    std::vector<const char*> formulas;
  };
  std::deque<Arrays> arrays_;
};

template <typename Item>
std::span<const Item> listed(std::vector<Item> Contents::* side) {
  std::span<const Item> found;
  guard(FIRESTEEL_INTERNAL_ERROR, [&] { found = Contents::get().*side; });
  return found;
}

const firesteel_port* port_at(std::span<const firesteel_port> side, std::size_t position) {
  return position < side.size() ? &side[position] : nullptr;
}

// Only for a variant that this CPU can run. Each is checked once in a process.
bool is_sound(const Variant& variant) {
  static std::mutex mutex;
  static std::map<const Variant*, bool> verdicts;
  const std::scoped_lock lock(mutex);
  if (const auto known = verdicts.find(&variant); known != verdicts.end()) return known->second;
  const bool holds = std::ranges::all_of(variant.checks, passes);
  if (!holds) {
    std::fprintf(stderr,
                 "firesteel: not using the code for %s, because it gave a wrong result in a test "
                 "on this machine.\n",
                 variant.cpu.c_str());
  }
  return verdicts[&variant] = holds;
}

const Variant& choose_variant() {
  const std::string_view chosen = chosen_cpu();
  const std::vector<Variant>& variants = Contents::get().package.variants;
  for (const Variant& variant : variants) {
    if (chosen.empty() && is_suited(variant.cpu) && is_sound(variant)) return variant;
  }
  std::string names;
  for (const Variant& variant : variants) {
    if ((chosen.empty() || chosen == variant.cpu) && can_run(variant.cpu) && is_sound(variant)) {
      return variant;
    }
    names += (names.empty() ? "" : ", ") + variant.cpu;
  }
  if (!chosen.empty()) {
    io::refuse("FIRESTEEL_CPU is ", chosen, ", which this CPU cannot run or this library, built ",
               "for ", names, ", lacks. Unset it");
  }
  io::refuse("this library was built for ", names, ", which this CPU lacks. Build it again ",
             "without --cpu, or with --cpu sse2");
}

// `name` stands for the weights in messages.
template <typename Open>
firesteel_status load_model(const void* weights, const char* name, prefix_model** model,
                            Open open) {
  if (model != nullptr) *model = nullptr;
  if (model == nullptr || weights == nullptr) {
    return report(FIRESTEEL_INVALID_ARGUMENT, "the weights or the place for the model is NULL");
  }
  const Variant* variant = nullptr;
  const firesteel_status status =
      guard(FIRESTEEL_UNSUPPORTED_CPU, [&] { variant = &choose_variant(); });
  if (status != FIRESTEEL_OK) return status;
  return guard(FIRESTEEL_BAD_WEIGHTS, [&] {
    const Package& package = Contents::get().package;
    const ReadWeight read = io::about_file(name, [&] {
      return open_weights(open(), package.signature.weights, package.quantization,
                          variant->rounding);
    });
    *model =
        new prefix_model{std::make_shared<const Model>(package.signature, variant->code, read, 1),
                         variant->cpu.c_str()};
  });
}

// Without `with_data`, the result has only the dtype and the shape.
Tensor view_of_input(const firesteel_tensor& given, const Port& port, bool with_data) {
  if (given.rank < 0 || given.rank > static_cast<int>(io::kMostAxes) ||
      (given.rank > 0 && given.shape == nullptr) || given.dtype < 0 ||
      given.dtype > FIRESTEEL_COMPLEX128) {
    io::refuse("the input '", port.name, "' has no valid dtype, rank or shape");
  }
  const auto dtype = static_cast<DType>(given.dtype);
  std::vector<std::int64_t> shape(given.shape, given.shape + given.rank);
  if (!with_data) {
    static std::int64_t never_read = 0;
    return Tensor::view(&never_read, dtype, std::move(shape));
  }
  return io::about_file(io::concatenate("the input '", port.name, "'"), [&] {
    Tensor tensor = Tensor::view(given.data, dtype, std::move(shape));
    if (std::cmp_less(given.bytes, tensor.byte_count())) {
      io::refuse(dtype, tensor.shape(), " needs ", tensor.byte_count(), " bytes, but `bytes` is ",
                 given.bytes);
    }
    return tensor;
  });
}

struct BoundCall {
  std::vector<Tensor> inputs;
  Sizes sizes;
};

// Checks the arguments, and describes each output in `outputs` but for its memory.
BoundCall bind_call(prefix_context* context, std::span<const firesteel_tensor> inputs,
                    std::span<firesteel_tensor> outputs, bool with_data) {
  if (context == nullptr) io::refuse("the context is NULL");
  context->operators.require_idle();
  const Signature& signature = context->context.model().signature();
  if (inputs.size() != signature.inputs.size() || outputs.size() != signature.outputs.size()) {
    io::refuse("the model takes ", signature.inputs.size(), " inputs (",
               to_string(signature.inputs), ") and gives ", signature.outputs.size(), " outputs (",
               to_string(signature.outputs), "), but was given ", inputs.size(), " and ",
               outputs.size());
  }
  BoundCall call;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const bool is_size = std::ranges::any_of(signature.symbols, [&](const Symbol& symbol) {
      return symbol.input == i && symbol.axis == Symbol::kValue;
    });
    call.inputs.push_back(view_of_input(inputs[i], signature.inputs[i], with_data || is_size));
  }
  call.sizes = bind_sizes(signature, call.inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    // In place, so that the address stays the same.
    std::vector<std::int64_t>& shape = context->outputs[i].shape;
    shape.resize(signature.outputs[i].shape.size());
    std::ranges::replace_copy(call.sizes.shape_of(signature.outputs[i]), shape.begin(), kUnknown,
                              -1);
    outputs[i].dtype = static_cast<firesteel_dtype>(signature.outputs[i].dtype);
    outputs[i].rank = static_cast<std::int32_t>(shape.size());
    outputs[i].shape = shape.data();
  }
  return call;
}

// Memory that is outgrown moves to `retired`, as an input may still lie in it.
Tensor place_output(firesteel_tensor& given, prefix_context::Output& own, const Port& port,
                    std::vector<runtime::Allocation>& retired) {
  const std::int64_t bytes = io::checked_byte_count(port.dtype, own.shape);
  if (given.data == nullptr || given.data == own.memory.data()) {
    if (own.memory.data() == nullptr || own.memory.bytes() < bytes) {
      retired.push_back(std::exchange(own.memory, runtime::Allocation(bytes)));
    }
    given.data = own.memory.data();
    given.bytes = bytes;
  } else if (std::cmp_less(given.bytes, bytes)) {
    io::refuse("the output '", port.name, "' is ", port.dtype, own.shape, " and needs ", bytes,
               " bytes, but `bytes` is ", given.bytes);
  }
  return Tensor::view(given.data, port.dtype, own.shape);
}

// Says whether it is where the caller has asked for it. As above, the context's memory moves only
// when it is outgrown.
bool deliver_found(const Tensor& found, firesteel_tensor& given, prefix_context::Output& own) {
  std::ranges::copy(found.shape(), own.shape.begin());
  const bool is_callers = given.data != nullptr && given.data != own.found.data();
  const bool fits = is_callers && std::cmp_greater_equal(given.bytes, found.byte_count());
  if (!fits) {
    if (own.found.data() == nullptr || own.found.byte_count() < found.byte_count())
      own.found = found;
    given.data = own.found.data();
    given.bytes = found.byte_count();
  }
  if (given.data != found.data())
    std::ranges::copy(io::bytes_of(found), static_cast<char*>(given.data));
  return fits || !is_callers;
}

std::byte* place_workspace(const prefix_context& context, const Sizes& sizes) {
  void* memory = context.workspace.data();
  if (memory == nullptr) return nullptr;
  std::size_t available = context.workspace.size();
  const std::size_t needed = context.context.workspace_bytes(sizes);
  if (std::align(kWorkspaceAlignment, needed, memory, available) == nullptr) {
    io::refuse("these inputs need a workspace of ", needed + kWorkspaceAlignment,
               " bytes, but it has ", context.workspace.size());
  }
  return static_cast<std::byte*>(memory);
}

template <typename Element>
std::span<Element> array_at(Element* first, std::size_t count) {
  return {first, first == nullptr ? 0 : count};
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

std::int32_t prefix_interface_version() { return FIRESTEEL_INTERFACE_VERSION; }

const char* prefix_last_error() { return last_error.data(); }

std::size_t prefix_input_count() { return listed(&Contents::inputs).size(); }

std::size_t prefix_output_count() { return listed(&Contents::outputs).size(); }

const firesteel_port* prefix_input(std::size_t position) {
  return port_at(listed(&Contents::inputs), position);
}

const firesteel_port* prefix_output(std::size_t position) {
  return port_at(listed(&Contents::outputs), position);
}

std::size_t prefix_operator_count() { return listed(&Contents::operators).size(); }

const char* prefix_operator_name(std::size_t position) {
  const std::span<const std::string> names = listed(&Contents::operators);
  return position < names.size() ? names[position].c_str() : nullptr;
}

firesteel_status prefix_load(const char* weights_path, prefix_model** model) {
  return load_model(weights_path, weights_path, model,
                    [&] { return io::Source::open(weights_path); });
}

firesteel_status prefix_load_from_memory(const void* weights, std::size_t bytes,
                                         prefix_model** model) {
  return load_model(weights, "the weights", model,
                    [&] { return io::Source({static_cast<const char*>(weights), bytes}); });
}

const char* prefix_cpu(const prefix_model* model) { return model != nullptr ? model->cpu : ""; }

void prefix_free(prefix_model* model) { delete model; }

firesteel_status prefix_context_create(const prefix_model* model, std::int32_t threads,
                                       prefix_context** context) {
  if (context != nullptr) *context = nullptr;
  return guard(FIRESTEEL_INVALID_ARGUMENT, [&] {
    if (model == nullptr || context == nullptr) {
      io::refuse("the model or the place for the context is NULL");
    }
    const Package& package = Contents::get().package;
    const int count = thread_count(threads);
    *context = new prefix_context(model->shared, package.single_threaded ? 1 : count);
  });
}

void prefix_context_reset(prefix_context* context) {
  if (context != nullptr) context->context.reset();
}

void prefix_context_free(prefix_context* context) { delete context; }

firesteel_status prefix_context_define_operator(prefix_context* context, const char* name,
                                                firesteel_operator function, void* user_data) {
  return guard(FIRESTEEL_INVALID_ARGUMENT, [&] {
    if (context == nullptr || name == nullptr) io::refuse("the context or the name is NULL");
    context->operators.define(name, from_c_operator(function, user_data));
  });
}

void prefix_context_interrupt(prefix_context* context) {
  if (context != nullptr) context->context.hooks().is_interrupted = true;
}

firesteel_status prefix_run(prefix_context* context, const firesteel_tensor* inputs,
                            std::size_t input_count, firesteel_tensor* outputs,
                            std::size_t output_count) {
  std::string shortage;
  const firesteel_status status = guard(FIRESTEEL_INVALID_ARGUMENT, [&] {
    if (context != nullptr) context->context.hooks().is_interrupted = false;
    const BoundCall call =
        bind_call(context, array_at(inputs, input_count), array_at(outputs, output_count), true);
    std::byte* const workspace = place_workspace(*context, call.sizes);
    const Model& model = context->context.model();
    const std::vector<Port>& ports = model.signature().outputs;
    std::vector<runtime::Allocation> retired;
    std::vector<Tensor> views;
    for (std::size_t i = 0; i < ports.size(); ++i) {
      views.push_back(model.is_sized_by_run(i)
                          ? Tensor()
                          : place_output(outputs[i], context->outputs[i], ports[i], retired));
    }
    context->context.run(call.inputs, call.sizes, views, workspace);
    for (std::size_t i = 0; i < ports.size(); ++i) {
      const std::size_t room = outputs[i].bytes;
      if (!model.is_sized_by_run(i) || deliver_found(views[i], outputs[i], context->outputs[i]))
        continue;
      shortage =
          io::concatenate("the output '", ports[i].name, "' is ", ports[i].dtype, views[i].shape(),
                          " and needs ", outputs[i].bytes, " bytes, but `bytes` was ", room,
                          ". It is in memory of the context instead");
    }
  });
  if (status != FIRESTEEL_OK || shortage.empty()) return status;
  return report(FIRESTEEL_OUTPUT_TOO_SMALL, shortage.c_str());
}

firesteel_status prefix_measure(prefix_context* context, const firesteel_tensor* inputs,
                                std::size_t input_count, firesteel_tensor* outputs,
                                std::size_t output_count, std::size_t* workspace_bytes) {
  return guard(FIRESTEEL_INVALID_ARGUMENT, [&] {
    const BoundCall call =
        bind_call(context, array_at(inputs, input_count), array_at(outputs, output_count), false);
    for (std::size_t i = 0; i < context->outputs.size(); ++i) {
      outputs[i].data = nullptr;
      outputs[i].bytes = std::ranges::count(context->outputs[i].shape, -1) > 0
                             ? 0
                             : io::checked_byte_count(static_cast<DType>(outputs[i].dtype),
                                                      context->outputs[i].shape);
    }
    if (workspace_bytes != nullptr) {
      *workspace_bytes = context->context.workspace_bytes(call.sizes) + kWorkspaceAlignment;
    }
  });
}

void prefix_context_set_workspace(prefix_context* context, void* memory, std::size_t bytes) {
  if (context != nullptr) context->workspace = array_at(static_cast<std::byte*>(memory), bytes);
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace firesteel::runtime
