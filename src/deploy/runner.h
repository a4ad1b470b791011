// What the C++ and Python interfaces share: calls and gradients over one state.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "deploy/exported_model.h"
#include "ship/context.h"
#include "tensor_io/tensors.h"

namespace firesteel::deploy {

class Runner {
 public:
  // 0 threads stand for the default.
  Runner(std::shared_ptr<ExportedModel> exported, int threads);

  const std::shared_ptr<ExportedModel>& exported() const { return exported_; }
  const ship::Signature& signature() const { return exported_->description().signature; }
  ship::Context& context() { return context_; }

  // The value, and then each gradient under its parameter's name.
  std::vector<io::NamedTensor> value_and_gradients(std::span<const Tensor> inputs);

 private:
  std::shared_ptr<ExportedModel> exported_;
  ship::Context context_;
  std::optional<ship::Context> gradient_context_;
};

}  // namespace firesteel::deploy
