#include "frontends/exported/runner.h"

#include <utility>

namespace firesteel::exported {

Runner::Runner(std::shared_ptr<ExportedModel> exported, int threads,
               runtime::OperatorTable operators)
    : exported_(std::move(exported)),
      context_(exported_->model(runtime::thread_count(threads)), threads),
      operators_(context_.hooks(), std::move(operators),
                 "Program::define_operator or Program::load_operators") {}

std::vector<io::NamedTensor> Runner::value_and_gradients(std::span<const Tensor> inputs) {
  if (!gradient_context_) {
    gradient_context_.emplace(exported_->gradient_model(context_.threads()), context_.threads());
    gradient_context_->share_state_of(context_);
  }
  const std::vector<runtime::Port>& ports = gradient_context_->model().signature().outputs;
  std::vector<io::NamedTensor> named;
  for (Tensor& output : gradient_context_->run(inputs)) {
    named.push_back({ports[named.size()].name, std::move(output)});
  }
  return named;
}

}  // namespace firesteel::exported
