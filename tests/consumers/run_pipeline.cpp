// Runs the model of tests/python/deploy/test_every_interface.py, and prints what happens.
//
//   run_pipeline MODEL OPERATORS
#include <firesteel/firesteel.h>

#include <atomic>
#include <complex>
#include <cstdio>
#include <thread>

using firesteel::DType;
using firesteel::Tensor;

int main(int /*count*/, char** words) {
  std::vector<float> x = {1, -2, 3};
  float step = 3;
  std::int64_t length = 2;
  std::vector<std::complex<float>> z = {{1, 2}, {3, 4}};
  const std::vector<Tensor> inputs = {
      Tensor::view(x.data(), DType::Float32, {3}), Tensor::view(&step, DType::Float32, {}),
      Tensor::view(&length, DType::Int64, {}), Tensor::view(z.data(), DType::Complex64, {2})};
  const auto show = [](const auto& call) {
    try {
      for (const Tensor& output : call()) {
        const auto* const first = static_cast<const float*>(output.data());
        for (int i = 0; i < output.byte_count() / 4; ++i) std::printf("%g ", first[i]);
        std::printf("| ");
      }
      std::printf("\n");
    } catch (const firesteel::Interrupted&) {
      std::printf("interrupted\n");
    } catch (const firesteel::Error& error) {
      std::printf("%s\n", error.what());
    }
  };

  firesteel::Program program(words[1]);
  const auto run = [&] { return program.run(inputs); };
  show(run);
  program.load_operators(words[2]);
  show(run);
  std::printf("%d\n", static_cast<int>(program.output_shapes(inputs)[0][0]));
  show([&] {
    const std::vector<Tensor> outputs = run();
    program.run(inputs, outputs);
    return outputs;
  });

  program.define_operator("pipeline::scale", [](firesteel::CustomCall& call) {
    if (call.outputs[0].element_count() < 2) throw std::runtime_error("too few");
    call.outputs[0] = call.get<Tensor>("x") * call.get<double>("factor") + call.get<int>("gain", 7);
  });
  show([&] { return program.clone().run(inputs); });
  x[0] = 0;
  show(run);
  x[0] = 1;

  std::atomic<bool> has_ended = false;
  std::thread watchdog([&] {
    for (; !has_ended; std::this_thread::yield()) program.interrupt();
  });
  step = 0;
  show(run);
  has_ended = true;
  watchdog.join();
  step = 5;
  show(run);
}
