#include "routines/vision/stencil.h"

#include <algorithm>
#include <cmath>

namespace firesteel::routines::regions {
namespace {

// torchvision counts in 32 bits, so it has no result for a box beyond this.
constexpr double kFarthest = 0x1p31;

template <typename Real>
std::int64_t nearest_pixel(Real position) {
  const double whole = std::round(position);
  return static_cast<std::int64_t>(whole > -kFarthest ? std::min(whole, kFarthest) : -kFarthest);
}

// Samples come in order, so a pixel that has a tap already is among the last few. A weight of zero
// stays apart, as it turns an infinite pixel into NaN.
template <typename Real>
void add_tap(std::vector<Tap<Real>>& taps, std::size_t first, Tap<Real> tap) {
  constexpr std::size_t kRecent = 4;
  for (std::size_t i = taps.size(); i > first && taps.size() - i < kRecent; --i) {
    Tap<Real>& old = taps[i - 1];
    if (old.pixel != tap.pixel || (old.weight == 0) != (tap.weight == 0)) continue;
    old.weight += tap.weight;
    return;
  }
  taps.push_back(tap);
}

}  // namespace

template <typename Real>
Pixels pixels_of(const std::int64_t* arguments, const Real* box, int axis, std::int64_t bin) {
  const bool is_maximum = arguments[Method] == Maximum;
  const std::int64_t start = nearest_pixel(box[2 - axis]);
  const std::int64_t length = nearest_pixel(box[4 - axis]) - start + (is_maximum ? 1 : 0);
  const Real step = static_cast<Real>(std::max<std::int64_t>(length, 1)) /
                    static_cast<Real>(arguments[Rows + axis]);
  // torchvision's mean never reads the last row or column, though its gradient goes there.
  const std::int64_t limit =
      arguments[Height + axis] - (is_maximum || arguments[IsGradient] != 0 ? 0 : 1);
  const auto clipped = [&](Real offset) {
    return std::max<std::int64_t>(std::min(start + static_cast<std::int64_t>(offset), limit), 0);
  };
  return {clipped(std::floor(static_cast<Real>(bin) * step)),
          clipped(std::ceil(static_cast<Real>(bin + 1) * step))};
}

template <typename Real>
void Stencil<Real>::cover(const Real* box, int axis) {
  Lists& bins = axes_[axis].bins;
  for (std::int64_t bin = 0; bin < arguments_[Rows + axis]; ++bin) {
    const auto [first, end] = pixels_of(arguments_, box, axis, bin);
    for (std::int64_t pixel = first; pixel < end; ++pixel) bins.taps.push_back({pixel, 1});
    bins.close();
  }
}

template <typename Real>
void Stencil<Real>::sample(const Real* box, int axis) {
  Axis& own = axes_[axis];
  const std::int64_t extent = arguments_[Height + axis];
  const bool is_aligned = arguments_[IsAligned] != 0;
  const Real shift = is_aligned ? 0.5 : 0;
  const Real start = box[2 - axis] - shift;
  const Real length = (box[4 - axis] - shift) - start;
  const Real step = (is_aligned ? length : std::max<Real>(length, 1)) /
                    static_cast<Real>(arguments_[Rows + axis]);
  const bool adapts = arguments_[Samples] <= 0;
  own.samples = adapts ? std::ceil(step) : static_cast<Real>(arguments_[Samples]);
  const bool has_samples = extent > 0 && own.samples >= 1 && own.samples <= kFarthest;
  const std::int64_t count = has_samples ? static_cast<std::int64_t>(own.samples) : 0;

  own.leaves_image.clear();
  for (std::int64_t bin = 0; bin < arguments_[Rows + axis]; ++bin) {
    const Real offset = static_cast<Real>(bin) * step;
    const auto position = [&](std::int64_t i) {
      return (start + offset) + (static_cast<Real>(i) + Real{0.5}) * step / own.samples;
    };
    // A huge box has too many samples to look at those outside the image.
    std::int64_t first = 0;
    for (std::int64_t end = adapts ? count : 0; first < end;) {
      const std::int64_t middle = (first + end) / 2;
      if (position(middle) < -1) {
        first = middle + 1;
      } else {
        end = middle;
      }
    }
    std::int64_t inside = 0;
    for (std::int64_t i = first; i < count; ++i) {
      const Real point = position(i);
      if (!(point >= -1 && point <= static_cast<Real>(extent))) {
        if (adapts) break;
        continue;
      }
      ++inside;
      const Real clipped = std::max<Real>(point, 0);
      const std::int64_t low = std::min(static_cast<std::int64_t>(clipped), extent - 1);
      const std::int64_t high = std::min(low + 1, extent - 1);
      const Real fraction = high > low ? clipped - static_cast<Real>(low) : 0;
      add_tap(own.bins.taps, own.bins.starts.back(), {low, 1 - fraction});
      add_tap(own.bins.taps, own.bins.starts.back(), {high, fraction});
    }
    own.bins.close();
    own.leaves_image.push_back(inside < count);
  }
}

template <typename Real>
void Stencil<Real>::place(const Real* box) {
  const std::int64_t method = arguments_[Method];
  for (const int axis : {0, 1}) {
    axes_[axis].bins.clear();
    method == SensitiveMean ? cover(box, axis) : sample(box, axis);
  }
  const auto& [down, across] = axes_;
  const Real samples = down.samples * across.samples;
  // In torchvision, a sample outside the image is its first pixel times zero, and so may be NaN.
  const bool reads_corner = method == Align && arguments_[IsGradient] == 0 && down.samples >= 1 &&
                            across.samples >= 1 && arguments_[Height] * arguments_[Width] > 0;
  bins_.clear();
  divisors_.clear();
  for (std::int64_t row = 0; row < arguments_[Rows]; ++row) {
    for (std::int64_t column = 0; column < arguments_[Columns]; ++column) {
      const std::span<const Tap<Real>> ys = down.bins.at(row);
      const std::span<const Tap<Real>> xs = across.bins.at(column);
      bins_.taps.resize(bins_.taps.size() + ys.size() * xs.size());
      Tap<Real>* next = bins_.taps.data() + bins_.starts.back();
      for (const Tap<Real>& y : ys) {
        for (const Tap<Real>& x : xs)
          *next++ = {y.pixel * arguments_[Width] + x.pixel, y.weight * x.weight};
      }
      if (reads_corner && (down.leaves_image[row] || across.leaves_image[column]))
        bins_.taps.push_back({0, 0});
      bins_.close();
      const Real count =
          method == SensitiveMean ? static_cast<Real>(ys.size() * xs.size()) : samples;
      divisors_.push_back(count > 1 || method == SensitiveAlign ? count : 1);
    }
  }
}

template Pixels pixels_of(const std::int64_t*, const float*, int, std::int64_t);
template Pixels pixels_of(const std::int64_t*, const double*, int, std::int64_t);
template class Stencil<float>;
template class Stencil<double>;

}  // namespace firesteel::routines::regions
