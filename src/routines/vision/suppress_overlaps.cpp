// Each box is held against those kept so far, a vector of them at a time. The arithmetic rounds as
// torchvision's does, since an overlap may equal the threshold.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "routines/routine.h"
#include "routines/vision/lanes.h"

namespace firesteel::routines {
namespace {

template <typename Real>
struct Boxes {
  using Vector = typename Lanes<Real>::Vector;
  Vector left, top, right, bottom, area;
};

// The length that two intervals share.
template <typename Vector>
Vector shared_length(Vector start, Vector end, Vector other_start, Vector other_end) {
  const Vector length =
      (other_end < end ? other_end : end) - (start < other_start ? other_start : start);
  return Vector{} < length ? length : Vector{};
}

template <typename Real>
bool overlaps_any(const Boxes<Real>& box, std::span<const Boxes<Real>> others, Real threshold) {
  for (const Boxes<Real>& other : others) {
    const auto shared = shared_length(other.left, other.right, box.left, box.right) *
                        shared_length(other.top, other.bottom, box.top, box.bottom);
    const auto hits = std::bit_cast<std::array<std::uint64_t, 2>>(
        shared / (other.area + box.area - shared) > threshold);
    if ((hits[0] | hits[1]) != 0) return true;
  }
  return false;
}

// A Real exceeds this exactly if it exceeds `number`.
template <typename Real>
Real rounded_down(double number) {
  const auto nearest = static_cast<Real>(number);
  return nearest > number ? std::nextafter(nearest, -std::numeric_limits<Real>::infinity())
                          : nearest;
}

template <typename Real>
void suppress(const RoutineCall& call) {
  using Own = Lanes<Real>;
  const std::int64_t total = call.arguments[1];
  const auto* const order = call.tensor<const std::int64_t>(1);
  const Real threshold = rounded_down<Real>(*call.tensor<const double>(2));
  auto* const positions = call.tensor<std::int64_t>(3);
  auto* const kept = reinterpret_cast<Boxes<Real>*>(call.scratch);
  std::int64_t count = 0;
  std::size_t vectors = 0;
  for (const std::int64_t position : std::span(order, total)) {
    const Real* const sides = call.tensor<const Real>(0) + 4 * position;
    const Real area = (sides[2] - sides[0]) * (sides[3] - sides[1]);
    const Boxes<Real> box{Own::repeat(sides[0]), Own::repeat(sides[1]), Own::repeat(sides[2]),
                          Own::repeat(sides[3]), Own::repeat(area)};
    if (overlaps_any<Real>(box, {kept, vectors}, threshold)) continue;
    const std::int64_t lane = count % Own::kCount;
    // Until they have their own, the later lanes repeat this box.
    if (lane == 0) kept[vectors++] = box;
    Boxes<Real>& last = kept[vectors - 1];
    last.left[lane] = sides[0];
    last.top[lane] = sides[1];
    last.right[lane] = sides[2];
    last.bottom[lane] = sides[3];
    last.area[lane] = area;
    positions[count++] = position;
  }
  std::fill(positions + count, positions + total, 0);
  *call.tensor<std::int64_t>(4) = count;
}

// Operands: boxes [n, 4], their positions by falling score [n] and a float64 threshold.
// Results: the positions of the kept boxes and then zeros [n], and how many are kept.
// Arguments: whether the boxes are float64, and n. One task, with scratch for 5 (n + 4) floats.
std::int32_t suppress_overlaps(const RoutineCall& call) {
  if (call.first_task >= call.task_limit) return 0;
  call.arguments[0] != 0 ? suppress<double>(call) : suppress<float>(call);
  return 0;
}

}  // namespace

FIRESTEEL_ROUTINE(suppress_overlaps, suppress_overlaps)

}  // namespace firesteel::routines
