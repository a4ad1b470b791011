// Which pixels the bins of a box read. Positions round as torchvision's do, since one step further
// a sample may fall off the image.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "routines/vision/region_arguments.h"

namespace firesteel::routines::regions {

constexpr std::int64_t kBoxNumbers = 5;
constexpr std::int32_t kNoSuchImage = 1;

// The image of a box, or -1.
template <typename Real>
std::int64_t image_of(const Real* box, std::int64_t images) {
  const bool exists = images > 0 && box[0] > -1 && box[0] < static_cast<double>(images);
  return exists ? static_cast<std::int64_t>(box[0]) : -1;
}

struct Pixels {
  std::int64_t first;
  std::int64_t end;
};
// The whole pixels of a bin along one axis, 0 for rows and 1 for columns.
template <typename Real>
Pixels pixels_of(const std::int64_t* arguments, const Real* box, int axis, std::int64_t bin);

template <typename Real>
struct Tap {
  std::int64_t pixel;
  Real weight;
};

// Each bin is the weighted sum of its taps, over its divisor. However large the box, a bin has few
// more taps than the image has pixels.
template <typename Real>
class Stencil {
 public:
  explicit Stencil(const std::int64_t* arguments) : arguments_(arguments) {}

  void place(const Real* box);

  std::span<const Tap<Real>> taps(std::int64_t bin) const { return bins_.at(bin); }
  Real divisor(std::int64_t bin) const { return divisors_[bin]; }

 private:
  struct Lists {
    std::vector<Tap<Real>> taps;
    std::vector<std::size_t> starts;

    void clear() {
      taps.clear();
      starts.assign(1, 0);
    }
    void close() { starts.push_back(taps.size()); }
    std::span<const Tap<Real>> at(std::int64_t bin) const {
      return {taps.data() + starts[bin], taps.data() + starts[bin + 1]};
    }
  };
  struct Axis {
    Lists bins;
    std::vector<bool> leaves_image;
    Real samples = 0;
  };

  void cover(const Real* box, int axis);
  void sample(const Real* box, int axis);

  const std::int64_t* arguments_;
  Axis axes_[2];
  Lists bins_;
  std::vector<Real> divisors_;
};

}  // namespace firesteel::routines::regions
