// Runs a float32 model on inputs that are all ones, and prints the sum of each output.

#include <firesteel/program.h>

#include <algorithm>
#include <cstdio>
#include <numeric>

int main(int count, char** words) try {
  if (count != 2) {
    std::fputs("usage: run_on_ones model.pt2\n", stderr);
    return 2;
  }
  firesteel::Program program(words[1]);

  std::vector<firesteel::Tensor> inputs;
  for (const firesteel::Port& port : program.inputs()) {
    std::vector<std::int64_t> shape;
    for (const firesteel::Dimension& size : port.shape) {
      shape.push_back(std::clamp<std::int64_t>(1, size.minimum, size.maximum));
    }
    const firesteel::Tensor input = firesteel::Tensor::empty(port.dtype, shape);
    std::fill_n(input.data<float>(), input.element_count(), 1.0F);
    inputs.push_back(input);
  }

  const std::vector<firesteel::Tensor> outputs = program.run(inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const float* const first = outputs[i].data<float>();
    std::printf("%s %g\n", program.outputs()[i].name.c_str(),
                std::accumulate(first, first + outputs[i].element_count(), 0.0));
  }
} catch (const firesteel::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
