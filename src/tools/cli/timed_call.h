// One call of a model that can be repeated, for bench and explain.
#pragma once

#include <cstdint>
#include <vector>

#include "frontends/pt2/import.h"
#include "runtime/executable/context.h"
#include "tools/cli/request.h"

namespace firesteel::cli {

// What --input and --size ask for.
struct ChosenInputs {
  std::vector<Tensor> given;
  std::vector<std::int64_t> symbols;  // For inputs that are generated, if none are given.
};
ChosenInputs choose_inputs(const Request& request, const pt2::Description& description);

class TimedCall {
 public:
  // Makes the first call.
  TimedCall(runtime::Context& context, std::vector<Tensor> inputs);

  double seconds(const runtime::StepListener& listener = {});
  double first_seconds() const { return first_seconds_; }
  const std::vector<Tensor>& inputs() const { return inputs_; }
  const std::vector<Tensor>& outputs() const { return outputs_; }
  const runtime::Sizes& sizes() const { return sizes_; }

 private:
  runtime::Context& context_;
  std::vector<Tensor> inputs_;
  runtime::Sizes sizes_;
  std::vector<Tensor> outputs_;
  double first_seconds_;
};

TimedCall make_timed_call(runtime::Context& context, const ChosenInputs& chosen);

}  // namespace firesteel::cli
