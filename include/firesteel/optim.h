// The optimisers of torch.optim. Parameters and gradients are trees (firesteel/tree.h) of one form.
//
//   AdamW optimizer(parameters);
//   optimizer.step(parameters, grad(loss)(parameters, batch));
//
// All that changes is held in tensors and written in place, the learning rate too. So a compiled
// function may capture an optimiser or take it as an argument, and never recompiles for it.
#pragma once

#include <tuple>
#include <utility>
#include <vector>

#include "firesteel/tree.h"

namespace firesteel {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

struct AdamWOptions {
  double lr = 1e-3;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

// Copies share the state.
class FIRESTEEL_EXPORT Optimizer {
 public:
  virtual ~Optimizer() = default;

  // Writes the parameters in place. Outside a compiled function, it is one fused graph.
  template <typename Parameters>
  void step(const Parameters& parameters, const Parameters& gradients,
            tensor_api::Here here = {}) const {
    step_leaves(cpp::Leaves::of(parameters), cpp::Leaves::of(gradients), here);
  }
  void set_lr(const tensor_api::TensorOrScalar& lr, tensor_api::Here here = {}) const;
  double lr(tensor_api::Here here = {}) const;

  // For a checkpoint: the learning rate, the number of steps, and then the running averages.
  // Restore each with copy_.
  const std::vector<Tensor>& state() const { return state_; }

 protected:
  Optimizer(const cpp::Leaves& parameters, double lr, int averages, tensor_api::Here here);
  Optimizer(const Optimizer&) = default;
  Optimizer& operator=(const Optimizer&) = default;

  // `averages` are this parameter's, and `steps` counts the present one.
  virtual void update(const Tensor& parameter, Tensor gradient, const Tensor* averages,
                      const Tensor& lr, const Tensor& steps, tensor_api::Here here) const = 0;
  std::vector<Tensor>& state_to_trace() { return state_; }

 private:
  void step_leaves(const cpp::Leaves& parameters, const cpp::Leaves& gradients,
                   tensor_api::Here here) const;

  std::vector<Tensor> state_;
  std::size_t parameter_count_;
};

class FIRESTEEL_EXPORT SGD : public Optimizer {
 public:
  template <typename Parameters>
  SGD(const Parameters& parameters, const SGDOptions& options, tensor_api::Here here = {})
      : Optimizer(cpp::Leaves::of(parameters), checked(options, here).lr,
                  options.momentum != 0 ? 1 : 0, here),
        options_(options) {}

  auto fields() {
    return std::tie(state_to_trace(), options_.momentum, options_.dampening, options_.weight_decay,
                    options_.nesterov);
  }

 private:
  static const SGDOptions& checked(const SGDOptions& options, tensor_api::Here here);
  void update(const Tensor& parameter, Tensor gradient, const Tensor* averages, const Tensor& lr,
              const Tensor& steps, tensor_api::Here here) const override;

  SGDOptions options_;
};

class FIRESTEEL_EXPORT AdamW : public Optimizer {
 public:
  template <typename Parameters,
            std::enable_if_t<!std::is_base_of_v<Optimizer, Parameters>, int> = 0>
  explicit AdamW(const Parameters& parameters, const AdamWOptions& options = {},
                 tensor_api::Here here = {})
      : Optimizer(cpp::Leaves::of(parameters), checked(options, here).lr, 2, here),
        options_(options) {}

  auto fields() {
    return std::tie(state_to_trace(), options_.betas, options_.eps, options_.weight_decay);
  }

 private:
  static const AdamWOptions& checked(const AdamWOptions& options, tensor_api::Here here);
  void update(const Tensor& parameter, Tensor gradient, const Tensor* averages, const Tensor& lr,
              const Tensor& steps, tensor_api::Here here) const override;

  AdamWOptions options_;
};

}  // namespace firesteel
