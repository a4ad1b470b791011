#include "firesteel/program.h"

#include <algorithm>
#include <span>
#include <utility>

#include "frontends/exported/convert.h"
#include "frontends/exported/operator_library.h"
#include "frontends/exported/program_implementation.h"
#include "passes/rewrite/quantize.h"
#include "support/message.h"

namespace firesteel {
namespace {

std::vector<Port> public_ports(std::span<const runtime::Port> ports) {
  std::vector<Port> copies;
  for (const runtime::Port& port : ports) {
    Port& copy = copies.emplace_back(Port{port.name, port.dtype, {}, port.is_written});
    for (const runtime::Dimension& size : port.shape) {
      copy.shape.push_back({size.text, size.minimum, size.maximum});
    }
  }
  return copies;
}

std::shared_ptr<exported::ExportedModel> open_model(const std::string& path,
                                                    const LoadOptions& given) {
  NamedOptions named{{"precision", given.precision}};
  if (!given.quantize.empty()) named["quantize"] = given.quantize;
  auto exported =
      std::make_shared<exported::ExportedModel>(path, exported::Progress{}, read_options(named));
  if (!exported->options().quantize) return exported;
  exported->graph();
  if (exported->quantized().products == 0) io::refuse(path, ": ", rewrite::nothing_to_quantize());
  return exported;
}

}  // namespace

Program::Implementation::Implementation(std::shared_ptr<exported::ExportedModel> exported,
                                        int threads, runtime::OperatorTable operators)
    : runner(std::move(exported), threads, std::move(operators)),
      inputs(public_ports(runner.signature().inputs)),
      outputs(public_ports(runner.signature().outputs)) {}

exported::Runner& Program::Implementation::begin_call() {
  runner.context().hooks().is_interrupted = false;
  return runner;
}

Program::Program(const std::string& path, int threads) : Program(path, LoadOptions{threads, ""}) {}
Program::Program(const std::string& path, const LoadOptions& options)
    : Program(std::make_unique<Implementation>(open_model(path, options), options.threads)) {}
Program::Program(std::unique_ptr<Implementation> implementation)
    : implementation_(std::move(implementation)) {}
Program::Program(Program&& other) noexcept = default;
Program& Program::operator=(Program&& other) noexcept = default;
Program::~Program() = default;

Program Program::clone(int threads) const {
  const exported::Runner& runner = implementation_->runner;
  return Program(
      std::make_unique<Implementation>(runner.exported(), threads, runner.operators().table()));
}

void Program::define_operator(const std::string& name, CustomOperator function) {
  if (!function) io::refuse("the custom operator ", name, " needs a function");
  implementation_->runner.operators().define(name,
                                             [function = std::move(function)](CustomCall& call) {
                                               try {
                                                 function(call);
                                               } catch (const Interrupted&) {
                                                 throw;
                                               } catch (const std::bad_alloc&) {
                                                 throw;
                                               } catch (const std::exception& error) {
                                                 throw runtime::OperatorFailure(error.what());
                                               }
                                             });
}

void Program::load_operators(const std::string& library_path) {
  for (auto& [name, function] : exported::load_operator_library(library_path)) {
    implementation_->runner.operators().define(name, std::move(function));
  }
}

void Program::interrupt() noexcept {
  implementation_->runner.context().hooks().is_interrupted = true;
}

const std::vector<Port>& Program::inputs() const { return implementation_->inputs; }
const std::vector<Port>& Program::outputs() const { return implementation_->outputs; }

std::vector<Tensor> Program::run(const std::vector<Tensor>& inputs) {
  exported::Runner& runner = implementation_->begin_call();
  return runner.context().run(exported::pack_inputs(runner.signature().inputs, inputs));
}

void Program::run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) {
  runtime::Context& context = implementation_->begin_call().context();
  const runtime::Signature& signature = implementation_->runner.signature();
  const runtime::Sizes sizes = bind_sizes(signature, inputs);
  if (outputs.size() != signature.outputs.size()) {
    io::refuse("the model gives ", signature.outputs.size(), " outputs (",
               runtime::to_string(signature.outputs), "), but was given ", outputs.size());
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const runtime::Port& port = signature.outputs[i];
    if (context.model().is_sized_by_run(i)) {
      io::refuse("the size of the output ", runtime::to_string(port),
                 " depends on the data, so it cannot be given. Use the form of run that returns "
                 "the outputs");
    }
    if (outputs[i].dtype() != port.dtype || outputs[i].shape() != sizes.shape_of(port)) {
      io::refuse("the output '", port.name, "' is ", port.dtype, sizes.shape_of(port),
                 " for these inputs, but was given ", outputs[i].dtype(), outputs[i].shape());
    }
  }
  std::vector<Tensor> places = outputs;
  context.run(exported::pack_inputs(signature.inputs, inputs), sizes, places);
}

std::vector<std::vector<std::int64_t>> Program::output_shapes(
    const std::vector<Tensor>& inputs) const {
  const runtime::Signature& signature = implementation_->runner.signature();
  const runtime::Sizes sizes = bind_sizes(signature, inputs);
  std::vector<std::vector<std::int64_t>> shapes;
  for (const runtime::Port& port : signature.outputs) {
    std::ranges::replace(shapes.emplace_back(sizes.shape_of(port)), runtime::kUnknown, -1);
  }
  return shapes;
}

ValueAndGrad Program::value_and_grad(const std::vector<Tensor>& inputs) {
  exported::Runner& runner = implementation_->begin_call();
  const std::vector<io::NamedTensor> named =
      runner.value_and_gradients(exported::pack_inputs(runner.signature().inputs, inputs));
  ValueAndGrad result{named[0].tensor};
  for (const auto& [name, tensor] : std::span(named).subspan(1)) result.gradients[name] = tensor;
  return result;
}

std::size_t Program::loss_output() const {
  return implementation_->runner.exported()->loss_output();
}

void Program::reset() { implementation_->runner.context().reset(); }

const char* version() { return FIRESTEEL_VERSION; }

}  // namespace firesteel
