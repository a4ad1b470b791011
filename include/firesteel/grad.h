// Functions that give derivatives. They nest, and combine with compile in either order.
//
//   auto loss = [](const Tensor& w, const Tensor& x) { return matmul(x, w).square().mean(); };
//   const auto [value, gradient] = firesteel::value_and_grad(loss)(w, x);
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "firesteel/compile.h"
#include "firesteel/program.h"

namespace firesteel {
namespace cpp {

// Within a trace: replaces the tensors of `variables` with tracked ones, calls `forward`, which
// gives the leaves of its result, and replaces them again with the gradients of the first tensor.
FIRESTEEL_EXPORT void differentiate(const Leaves& variables, const std::function<Leaves()>& forward,
                                    tensor_api::Here here);

template <typename Callable, bool kWithValue, std::size_t... kWanted>
class Derivative {
 public:
  Derivative(Callable callable, tensor_api::Here here)
      : callable_(std::move(callable)), here_(here) {}

  template <typename... Arguments>
  auto operator()(Arguments&&... arguments) const {
    static_assert(((kWanted < sizeof...(Arguments)) && ...), "there is no such argument");
    return run(std::index_sequence_for<Arguments...>(),
               std::forward_as_tuple(std::forward<Arguments>(arguments)...));
  }

 private:
  // Where an argument stands among the wanted ones; after them all if it is none.
  static constexpr std::size_t rank_of(std::size_t index) {
    std::size_t rank = 0;
    for (const std::size_t wanted : {kWanted...}) {
      if (wanted == index) break;
      ++rank;
    }
    return rank;
  }

  template <std::size_t kIndex, typename Given, typename Variables>
  static decltype(auto) argument(Given& given, const Variables& variables) {
    if constexpr (rank_of(kIndex) < sizeof...(kWanted)) {
      return std::get<rank_of(kIndex)>(variables);
    } else {
      return std::get<kIndex>(std::move(given));
    }
  }

  template <std::size_t... kIndex, typename Given>
  auto run(std::index_sequence<kIndex...> /*unused*/, Given given) const {
    using Variables = std::tuple<std::decay_t<std::tuple_element_t<kWanted, Given>>...>;
    static_assert(
        kAreTrees<Variables>,
        "a gradient is taken for a tensor, a container of them or a struct with fields()");
    static_assert(((rank_of(kIndex) < sizeof...(kWanted) ? 1 : 0) + ...) == sizeof...(kWanted),
                  "an argument is named twice");
    Variables variables(std::get<kWanted>(given)...);
    const auto invoke = [&] {
      return std::invoke(callable_, argument<kIndex>(given, variables)...);
    };
    static_assert(
        kAreTrees<decltype(invoke())>,
        "the function must return a tensor, or a container whose first tensor is the loss");
    std::optional<decltype(invoke())> value;
    const auto forward = [&] { return Leaves::of(value.emplace(invoke())); };
    run_fused([&] {
      differentiate(Leaves::of(variables), forward, here_);
      if constexpr (!kWithValue) value.reset();
    });
    settle(Leaves::of(value, variables));
    if constexpr (kWithValue) {
      return std::pair(std::move(*value), unwrapped(std::move(variables)));
    } else {
      return unwrapped(std::move(variables));
    }
  }

  template <typename Variables>
  static auto unwrapped(Variables variables) {
    if constexpr (sizeof...(kWanted) == 1) {
      return std::move(std::get<0>(variables));
    } else {
      return variables;
    }
  }

  mutable Callable callable_;
  tensor_api::Here here_;
};

template <bool kWithValue>
class ProgramDerivative {
 public:
  using Parameters = std::map<std::string, Tensor>;

  ProgramDerivative(Program& program, tensor_api::Here here) : program_(&program), here_(here) {}

  auto operator()(const Parameters& parameters, const std::vector<Tensor>& inputs) const {
    auto loss = [&](const Parameters& variables) {
      const std::size_t position = program_->loss_output();
      return (*program_)(variables, inputs, here_)[position];
    };
    return Derivative<decltype(loss), kWithValue, 0>(loss, here_)(parameters);
  }
  auto operator()(const std::vector<Tensor>& inputs) const {
    return (*this)(program_->parameters(), inputs);
  }

 private:
  Program* program_;
  tensor_api::Here here_;
};

}  // namespace cpp

// A function with the arguments of `callable` that gives the gradient of its result, a float tensor
// of one element, for the first argument. The gradient has that argument's type. grad<1> is for the
// second argument, and grad<0, 1> gives a tuple of both.
template <std::size_t kFirst = 0, std::size_t... kOthers, typename Callable>
cpp::Derivative<Callable, false, kFirst, kOthers...> grad(Callable callable,
                                                          tensor_api::Here here = {}) {
  return {std::move(callable), here};
}

// Gives a pair of the result and the gradient. The result may be a container, such as a pair of the
// loss and the logits: its first tensor is the one that is differentiated.
template <std::size_t kFirst = 0, std::size_t... kOthers, typename Callable>
cpp::Derivative<Callable, true, kFirst, kOthers...> value_and_grad(Callable callable,
                                                                   tensor_api::Here here = {}) {
  return {std::move(callable), here};
}

// The same for a program's loss and its parameters. The function takes (inputs), or (parameters,
// inputs), and refers to `program`.
inline cpp::ProgramDerivative<false> grad(Program& program, tensor_api::Here here = {}) {
  return {program, here};
}
inline cpp::ProgramDerivative<true> value_and_grad(Program& program, tensor_api::Here here = {}) {
  return {program, here};
}

}  // namespace firesteel
