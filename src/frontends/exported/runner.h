// What the C++ and Python interfaces share: calls and gradients over one state.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "frontends/exported/exported_model.h"
#include "runtime/c_api/custom_operators.h"
#include "runtime/executable/context.h"
#include "runtime/tensor/tensors.h"

namespace firesteel::exported {

class Runner {
 public:
  // 0 threads stand for the default.
  Runner(std::shared_ptr<ExportedModel> exported, int threads,
         runtime::OperatorTable operators = {});

  const std::shared_ptr<ExportedModel>& exported() const { return exported_; }
  const runtime::Signature& signature() const { return exported_->description().signature; }
  runtime::Context& context() { return context_; }
  runtime::CustomOperators& operators() { return operators_; }
  const runtime::CustomOperators& operators() const { return operators_; }

  // The value, and then each gradient under its parameter's name.
  std::vector<io::NamedTensor> value_and_gradients(std::span<const Tensor> inputs);

 private:
  std::shared_ptr<ExportedModel> exported_;
  runtime::Context context_;
  runtime::CustomOperators operators_;
  std::optional<runtime::Context> gradient_context_;
};

}  // namespace firesteel::exported
