#include "routines/fourier/engines.h"
#include "routines/routine.h"

namespace firesteel::routines {
namespace fft {
namespace {

// So few signals leave most lanes idle, unless each is long enough to fill them as a matrix.
constexpr std::int64_t kMostAlone = 3;
constexpr std::int64_t kShortestAlone = 256;

template <typename Real>
void run_widest(const Job<Real>& job) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512dq")) return run_avx512(job);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return run_avx2(job);
#endif
  run_baseline(job);
}

template <typename Real>
void run_tasks(const RoutineCall& call) {
  const auto kind = static_cast<Fourier>(call.arguments[FourierKind]);
  const bool is_last = call.arguments[FourierIsLast] != 0;
  const std::int64_t outer = call.arguments[FourierOuter];
  const std::int64_t length = call.arguments[FourierLength];
  const std::int64_t inner = call.arguments[FourierInner];
  if (length < 1 || call.first_task >= call.task_limit) return;
  const bool is_long = length > kLongestInLanes;
  const std::int64_t group = is_long ? 1 : kFourierGroup;
  const std::int64_t side_by_side = is_last ? outer : inner;
  const std::int64_t groups = (side_by_side + group - 1) / group;
  const Purpose purpose{length, kind == Fourier::FromReal || kind == Fourier::ToReal,
                        is_long || (side_by_side <= kMostAlone && length >= kShortestAlone)};
  const auto plan = plan_for<Real>(purpose);

  for (std::int64_t task = call.first_task; task < call.task_limit; ++task) {
    const std::int64_t first = task % groups * group;
    const auto signals = [&](int position, bool is_real, bool is_halved) {
      const std::int64_t size = is_halved ? (length / 2) + 1 : length;
      const std::int64_t offset = is_last ? first * size : (task / groups * size * inner) + first;
      Signals<Real> own{call.tensor<Real>(position) + offset,
                        is_real ? nullptr : call.tensor<Real>(position + 1) + offset,
                        is_last ? size : 1, inner};
      if (kind == Fourier::Inverse) std::swap(own.real, own.imaginary);
      return own;
    };
    const bool from_real = kind == Fourier::FromReal;
    const bool to_real = kind == Fourier::ToReal;
    run(Job<Real>{*plan, kind, purpose, std::min(group, side_by_side - first),
                  signals(0, from_real, to_real), signals(from_real ? 1 : 2, to_real, from_real),
                  call.scratch});
  }
}

std::int32_t transform(const RoutineCall& call) {
  call.arguments[FourierIsDouble] != 0 ? run_tasks<double>(call) : run_tasks<float>(call);
  return 0;
}

}  // namespace

void run(const Job<float>& job) { run_widest(job); }
void run(const Job<double>& job) { run_widest(job); }

}  // namespace fft

FIRESTEEL_ROUTINE(fourier, fft::transform)

std::span<const Routine> fourier_routines() {
  static constexpr std::array kRoutines = {Routine{"fourier", firesteel_routine_fourier}};
  return kRoutines;
}

}  // namespace firesteel::routines
