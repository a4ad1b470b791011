// The C++ side of benchmarks/cpp.py, which loads it beside PyTorch so that the two can take turns.

#include <chrono>
#include <cmath>
#include <cstdint>
#include <functional>
#include <iostream>

#include "gpt.h"

namespace {

using firesteel::Tensor;

struct Training {
  gpt::Parameters parameters;
  std::function<Tensor(const gpt::Parameters&, const Tensor&, const Tensor&)> step;
};

// No exception may cross into Python.
template <typename Result, typename Action>
Result or_else(Result failure, Action action) try {
  return action();
} catch (const firesteel::Error& error) {
  std::cerr << error.what() << '\n';
  return failure;
}

template <typename Call>
double seconds_per_call(int count, Call call) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / count;
}

Tensor tiny(const Tensor& a, const Tensor& b) { return relu(a * b + 1); }

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Null if it fails.
void* start_training(const char* weights, int heads, int layers, double lr, int threads) {
  return or_else<void*>(nullptr, [&] {
    firesteel::set_num_threads(threads);
    const gpt::Parameters parameters = firesteel::load_safetensors(weights);
    const auto size = [&](const char* name, int dim) {
      return static_cast<int>(parameters.at(name).size(dim));
    };
    const gpt::Model model{size("tokens.weight", 0), size("positions.weight", 0),
                           size("tokens.weight", 1), heads, layers};
    return new Training{parameters, gpt::training_step(model, firesteel::SGD(parameters, {lr}))};
  });
}

void end_training(void* training) { delete static_cast<Training*>(training); }

// The loss before the step, or NaN.
double train(void* training, std::int64_t* tokens, std::int64_t* targets, int batch, int length) {
  return or_else(std::nan(""), [&] {
    const auto& [parameters, step] = *static_cast<Training*>(training);
    return step(parameters, Tensor::view(tokens, firesteel::DType::Int64, {batch, length}),
                Tensor::view(targets, firesteel::DType::Int64, {batch, length}))
        .item();
  });
}

const void* parameter(void* training, const char* name) {
  return static_cast<Training*>(training)->parameters.at(name).data();
}

// relu(a * b + 1) on 8 elements. `way` counts: fullgraph, fullgraph with a symbolic size, the
// default, not compiled. NaN if the result is wrong.
double seconds_per_tiny_call(int way, int count) {
  return or_else(std::nan(""), [&] {
    const auto f = firesteel::compile(tiny, {.dynamic = way == 1, .fullgraph = way < 2});
    const Tensor a = firesteel::arange(8.0);
    const Tensor b = a - 2;
    const auto call = [&] { return way < 3 ? f(a, b) : tiny(a, b); };
    if (call().sum().item() != 92) return std::nan("");
    return seconds_per_call(count, call);
  });
}
}
#pragma GCC visibility pop
