#include "frontends/exported/exported_model.h"

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "compiler/gpu_backend.h"
#include "compiler/make_executable.h"
#include "gpu/hosted.h"
#include "passes/autodiff/differentiate.h"
#include "passes/rewrite/quantize.h"
#include "runtime/c_api/custom_operators.h"
#include "support/message.h"
#include "support/stack.h"
#include "support/text.h"

namespace firesteel::exported {
namespace {

bool is_single_float(const runtime::Port& port) {
  return is_float(port.dtype) &&
         std::ranges::all_of(port.shape, [](const runtime::Dimension& size) {
           return size.minimum == 1 && size.maximum == 1;
         });
}

runtime::Port port_of_gradient(const runtime::Weight& weight, runtime::Formulas& formulas) {
  runtime::Port port{weight.name, weight.dtype};
  for (const std::int64_t size : weight.shape) {
    port.shape.push_back(
        {static_cast<int>(formulas.list.size()), std::to_string(size), size, size});
    formulas.list.push_back({runtime::Formula::Kind::Constant, size});
  }
  return port;
}

void find_custom_operators(const Graph& graph, std::map<std::string, std::string>& found) {
  for (const Node& node : graph.nodes) {
    if (const auto* callee = std::get_if<CallOutAttributes>(&node.attributes)) {
      found.emplace(runtime::operator_name(callee->name),
                    runtime::place_in(graph.sources[node.source]));
    }
    for (const Subgraph& inner : subgraphs_in(node.attributes))
      find_custom_operators(*inner, found);
  }
}

// The allocator would keep what the parser and the compiler have freed.
void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace

template <typename Action>
auto ExportedModel::timed(const std::string& stage, Action action) {
  if (progress_) progress_(stage);
  const auto start = std::chrono::steady_clock::now();
  std::optional<decltype(action())> result;
  with_large_stack([&] { result.emplace(io::about_file(path_, action)); });
  const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
  times_.push_back({stage, spent.count()});
  return std::move(*result);
}

ExportedModel::ExportedModel(const std::string& path, Progress progress, Options options)
    : path_(path),
      progress_(std::move(progress)),
      options_(std::move(options)),
      archive_(timed("opening", [&] { return pt2::Archive(io::Source::open(path)); })),
      imported_(
          timed("reading", [&] { return pt2::import_program(archive_, false, is_for_gpu()); })) {
  if (!options_.quantize || !description().lacks.empty()) return;
  const rewrite::Marked marked = rewrite::mark_for_quantization(imported_.graph);
  quantized_ = {marked.products, marked.weights};
}

const Graph& ExportedModel::graph() const {
  io::about_file(path_, [&] { pt2::require_no_lacks(description().lacks); });
  return imported_.graph;
}

std::map<std::string, std::string> ExportedModel::custom_operators() const {
  std::map<std::string, std::string> found;
  find_custom_operators(imported_.graph, found);
  return found;
}

Tensor ExportedModel::read_weight(int position) {
  const std::scoped_lock lock(mutex_);
  return io::about_file(path_,
                        [&] { return archive_.read_tensor(description().stored[position]); });
}

std::shared_ptr<const runtime::Model> ExportedModel::model(int threads) {
  const std::scoped_lock lock(mutex_);
  if (!model_) model_ = instantiate(graph(), description().signature, options_, threads);
  return model_;
}

ExportedModel::Detailed ExportedModel::detailed_model(int threads) {
  const std::scoped_lock lock(mutex_);
  std::optional<CompiledGraph> compiled;
  auto model = instantiate(graph(), description().signature, options_, threads, &compiled);
  return {std::move(model), std::move(*compiled)};
}

std::size_t ExportedModel::loss_output() const {
  const std::vector<runtime::Port>& outputs = description().signature.outputs;
  const auto value = std::ranges::find_if(outputs, is_single_float);
  if (value == outputs.end()) {
    fail(ErrorKind::Invalid,
         "a gradient needs an output that is a single float, but the model gives {}. Export a "
         "module that returns the loss",
         runtime::to_string(outputs));
  }
  return value - outputs.begin();
}

pt2::Imported ExportedModel::read_for_gradients() {
  pt2::Imported imported = pt2::import_program(archive_, true, is_for_gpu());
  pt2::require_no_lacks(imported.description.lacks);
  return imported;
}

pt2::Imported ExportedModel::import_for_gradients() {
  const std::scoped_lock lock(mutex_);
  return io::about_file(path_, [&] { return read_for_gradients(); });
}

std::shared_ptr<const runtime::Model> ExportedModel::gradient_model(int threads) {
  const std::scoped_lock lock(mutex_);
  if (gradient_model_) return gradient_model_;
  const std::size_t position = loss_output();
  runtime::Signature signature;
  const Graph graph = timed("differentiating", [&] {
    auto [described, forward] = read_for_gradients();
    signature = std::move(described.signature);
    signature.outputs = {signature.outputs[position]};
    for (const int weight : described.trainable) {
      signature.outputs.push_back(port_of_gradient(signature.weights[weight], signature.formulas));
    }
    forward.outputs = {forward.outputs[position]};
    Graph both = autodiff::value_and_gradients(forward, {described.trainable, {0}});
    for (Output& output : both.outputs) {
      output.strides = contiguous_strides(both.nodes[output.node].type.shape);
    }
    return both;
  });
  Options in_floats = options_;
  in_floats.quantize = false;
  return gradient_model_ = instantiate(graph, std::move(signature), in_floats, threads);
}

std::shared_ptr<const runtime::Model> ExportedModel::instantiate(
    const Graph& graph, runtime::Signature signature, Options options, int threads,
    std::optional<CompiledGraph>* detailed) {
  options = with_environment(std::move(options));
  gpu::Gpu* const gpu = is_for_gpu() ? &gpu::Gpu::at(0) : nullptr;
  if (gpu != nullptr) options = for_gpu(std::move(options), *gpu, /*is_deterministic=*/false);
  options.compile_threads = threads;
  options.keep_details = detailed != nullptr;
  const CompiledGraph compiled = timed("compiling", [&] { return compile(graph, options); });
  from_cache_ = compiled.from_cache;
  log_times(path_, compiled.times);
  if (detailed != nullptr) *detailed = compiled;
  runtime::Code code = code_of(compiled);
  return_free_memory();
  const auto read = [&](int position) {
    return archive_.read_tensor(description().stored[position]);
  };
  return timed("packing", [&] {
    if (gpu != nullptr) code = gpu::hosted(signature, std::move(code), read, *gpu);
    return std::make_shared<const runtime::Model>(std::move(signature), std::move(code), read,
                                                  threads, step_log());
  });
}

}  // namespace firesteel::exported
