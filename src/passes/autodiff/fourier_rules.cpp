// A transform is linear, so its gradient is the adjoint transform.
#include "ir/graph/fourier.h"
#include "passes/autodiff/routine_rules.h"

namespace firesteel::autodiff {
namespace {

// 2 for each frequency that also stands for its mirror image, and 1 for the others.
Value multiplicities(Value spectrum, int axis, const Size& length) {
  const Value k = positions(spectrum, axis);
  const Value is_paired = (k > 0) & (k * 2 < size_value(*k.graph, length));
  return cast(cast(is_paired, part_type(spectrum.dtype())) + 1, spectrum.dtype());
}

}  // namespace

bool fourier_rule(const Step& step, Upstreams upstreams) {
  const auto& own = step.get<RoutineAttributes>();
  if (own.name != kFourierRoutine) return false;
  const auto kind = static_cast<Fourier>(own.arguments[FourierKind].constant());
  const auto axis = static_cast<int>(own.arguments[FourierAxis].constant());
  const Size& length = own.arguments[FourierLength];
  const auto upstream = [&](int part) {
    return upstreams[part] ? *upstreams[part] : zero_gradient(result_of(step, part));
  };
  Value g = upstream(0);
  if (kind == Fourier::ToReal) {
    g = fourier(g, axis, Fourier::FromReal, length);
    g = g * multiplicities(g, axis, length);
  } else {
    g = make_complex(g, upstream(1));
    if (kind == Fourier::FromReal) {
      g = fourier(g / multiplicities(g, axis, length), axis, Fourier::ToReal, length);
    } else {
      g = fourier(g, axis, kind == Fourier::Forward ? Fourier::Inverse : Fourier::Forward, length);
    }
  }
  step.add(0, real_part(g));
  if (kind != Fourier::FromReal) step.add(1, imaginary_part(g));
  return true;
}

}  // namespace firesteel::autodiff
