#include <firesteel/firesteel.h>

#include <iostream>

int main() {
  // An RMS norm and a gate: seven operators, one kernel, and no tensor in between.
  const auto gated_norm = firesteel::compile([](const auto& x, const auto& gate) {
    return x * rsqrt(x.square().mean(-1, true) + 1e-6) * silu(gate);
  });
  const firesteel::Tensor x = firesteel::linspace(-1, 1, 8).view({2, 4});
  std::cout << gated_norm(x, x + 1) << '\n';
}
