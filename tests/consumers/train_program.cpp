// Run by test_cpp_front_end.py, which holds the files that it writes against PyTorch.

#include <firesteel/firesteel.h>

#include <iostream>

namespace {

using firesteel::Tensor;
using Named = std::map<std::string, Tensor>;

template <typename Optimizer, typename Options>
void train(const char* name, const Options& options, const Tensor& x) {
  firesteel::Program program("model.pt2");
  const Optimizer optimizer(program.parameters(), options);
  const auto step = firesteel::compile(
      [&](const Tensor& batch) { optimizer.step(program.parameters(), grad(program)({batch})); });
  for (int i = 0; i < 5; ++i) step(x);
  save_safetensors(name, program.parameters());
}

}  // namespace

int main() {
  for (const auto& entry : firesteel::load_safetensors("shown")) std::cout << entry.second << '\n';

  const Tensor x = firesteel::load_safetensors("input").at("x");
  train<firesteel::SGD>("damped", firesteel::SGDOptions{0.1, 0.9, 0.2, 0.05}, x);
  train<firesteel::SGD>("nesterov", firesteel::SGDOptions{0.1, 0.8, 0, 0, true}, x);
  train<firesteel::AdamW>("adamw", firesteel::AdamWOptions{0.01, {0.8, 0.9}, 1e-3, 0.3}, x);

  firesteel::Program program("model.pt2");
  const auto loss = [&](const Named& parameters, const Tensor& batch) {
    return program(parameters, {batch})[0];
  };
  const auto penalty = [&](const Named& parameters) {
    return firesteel::grad<1>(loss)(parameters, x).square().sum();
  };
  save_safetensors("penalty", firesteel::grad(penalty)(program.parameters()));
}
