#include <algorithm>

#include "firesteel/optim.h"
#include "frontends/cpp/session.h"

namespace firesteel {
namespace {

// Positions in the state.
constexpr std::size_t kRate = 0;
constexpr std::size_t kSteps = 1;
constexpr std::size_t kAverages = 2;

void require_option(bool holds, std::string_view rule, Here here) {
  if (!holds) fail(ErrorKind::Invalid, "the optimiser at {}: {}", cpp::to_string(here), rule);
}

bool is_alike(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && tensor_api::Access::shape(a) == tensor_api::Access::shape(b);
}

}  // namespace

Optimizer::Optimizer(const cpp::Leaves& parameters, double lr, int averages, Here here)
    : parameter_count_(parameters.tensors.size()) {
  require_option(parameter_count_ > 0, "there are no parameters", here);
  state_ = {tensor(0.0, DType::Float64), tensor(0.0, DType::Float64)};
  set_lr(lr, here);
  for (const Tensor* const parameter : parameters.tensors) {
    require_option(is_float(parameter->dtype()),
                   text("parameters must be floats, but one is {}", cpp::describe(*parameter)),
                   here);
    for (int i = 0; i < averages; ++i) state_.push_back(zeros_like(*parameter, here));
  }
}

void Optimizer::set_lr(const TensorOrScalar& lr, Here here) const {
  const Scalar& number = lr.scalar;
  require_option(number.kind == Scalar::Kind::Real ? number.real >= 0 : number.integer >= 0,
                 "lr must not be negative", here);
  state_[kRate].fill_(lr, here);
}

double Optimizer::lr(Here here) const { return state_[kRate].item(here); }

void Optimizer::step_leaves(const cpp::Leaves& parameters, const cpp::Leaves& gradients,
                            Here here) const {
  const auto refuse = [&](const std::string& reason) {
    fail(ErrorKind::Invalid, "step at {}: {}", cpp::to_string(here), reason);
  };
  if (parameters.tensors.size() != parameter_count_ ||
      gradients.tensors.size() != parameter_count_) {
    refuse(text("the optimiser is for {} parameters, but got {} with {} gradients",
                parameter_count_, parameters.tensors.size(), gradients.tensors.size()));
  }
  const auto same_place = [](const cpp::Word& a, const cpp::Word& b) {
    return a.kind == b.kind && (a.kind != cpp::Word::Kind::Text || a.bits == b.bits);
  };
  if (!std::ranges::equal(parameters.words, gradients.words, same_place)) {
    refuse("the gradients have other names or another form than the parameters");
  }
  const std::size_t averages = (state_.size() - kAverages) / parameter_count_;
  const auto averages_of = [&](std::size_t i) {
    return state_.data() + kAverages + (i * averages);
  };
  for (std::size_t i = 0; i < parameter_count_; ++i) {
    const Tensor& parameter = *parameters.tensors[i];
    if (!is_alike(parameter, *gradients.tensors[i])) {
      refuse(text("parameter {} is {}, but its gradient is {}", i, cpp::describe(parameter),
                  cpp::describe(*gradients.tensors[i])));
    }
    if (averages > 0 && !is_alike(parameter, *averages_of(i))) {
      refuse(text("parameter {} is {}, but the optimiser was made for {}", i,
                  cpp::describe(parameter), cpp::describe(*averages_of(i))));
    }
  }
  cpp::run_fused([&] {
    state_[kSteps].add_(1, here);
    for (std::size_t i = 0; i < parameter_count_; ++i) {
      update(*parameters.tensors[i], *gradients.tensors[i], averages_of(i), state_[kRate],
             state_[kSteps], here);
    }
  });
}

const SGDOptions& SGD::checked(const SGDOptions& options, Here here) {
  require_option(options.momentum >= 0 && options.weight_decay >= 0,
                 "momentum and weight_decay must not be negative", here);
  require_option(!options.nesterov || (options.momentum > 0 && options.dampening == 0),
                 "nesterov needs momentum and no dampening", here);
  return options;
}

void SGD::update(const Tensor& parameter, Tensor gradient, const Tensor* averages, const Tensor& lr,
                 const Tensor& steps, Here here) const {
  if (options_.weight_decay != 0) {
    gradient = gradient.add(parameter.mul(options_.weight_decay, here), here);
  }
  if (options_.momentum != 0) {
    // The first gradient is not dampened.
    const Tensor damped =
        options_.dampening == 0
            ? gradient
            : where(steps.eq(1, here), gradient, gradient.mul(1 - options_.dampening, here), here);
    const Tensor velocity = averages[0].mul_(options_.momentum, here).add_(damped, here);
    gradient =
        options_.nesterov ? gradient.add(velocity.mul(options_.momentum, here), here) : velocity;
  }
  parameter.sub_(gradient.mul(lr, here), here);
}

const AdamWOptions& AdamW::checked(const AdamWOptions& options, Here here) {
  const auto [first, second] = options.betas;
  require_option(first >= 0 && first < 1 && second >= 0 && second < 1, "betas must be in [0, 1)",
                 here);
  require_option(options.eps >= 0 && options.weight_decay >= 0,
                 "eps and weight_decay must not be negative", here);
  return options;
}

void AdamW::update(const Tensor& parameter, Tensor gradient, const Tensor* averages,
                   const Tensor& lr, const Tensor& steps, Here here) const {
  const auto [first, second] = options_.betas;
  const auto one_minus = [&](const Tensor& x) { return x.neg(here).add(1, here); };
  // The averages start at zero, and this is the share of them that gradients have filled.
  const auto filled = [&](double beta) {
    return one_minus(call("pow.Scalar", {beta, steps}, here)[0]);
  };
  const Tensor mean = averages[0].lerp_(gradient, 1 - first, here);
  const Tensor mean_square = averages[1].lerp_(gradient.square(here), 1 - second, here);
  const Tensor scale =
      mean_square.sqrt(here).mul(filled(second).rsqrt(here), here).add(options_.eps, here);
  parameter.mul_(one_minus(lr.mul(options_.weight_decay, here)), here)
      .sub_(mean.mul(lr.div(filled(first), here), here).div(scale, here), here);
}

}  // namespace firesteel
