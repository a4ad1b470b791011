// The routines of routines/vision/region_arguments.h.
#include <algorithm>
#include <limits>

#include "routines/routine.h"
#include "routines/vision/lanes.h"
#include "routines/vision/stencil.h"

namespace firesteel::routines::regions {
namespace {

// Without results, nothing bounds the other sizes.
bool has_bins(const RoutineCall& call) {
  return call.arguments[Channels] > 0 && call.arguments[Rows] > 0 && call.arguments[Columns] > 0;
}

struct Sizes {
  explicit Sizes(const std::int64_t* arguments)
      : channels(arguments[Channels]),
        pixels(arguments[Height] * arguments[Width]),
        bins(arguments[Rows] * arguments[Columns]),
        is_sensitive(arguments[Method] == SensitiveAlign || arguments[Method] == SensitiveMean),
        channel(is_sensitive ? pixels * bins : pixels) {}

  // Where the pixels of a bin start in an image that has its channels first.
  std::int64_t plane(std::int64_t own_channel, std::int64_t bin) const {
    return own_channel * channel + (is_sensitive ? bin * pixels : 0);
  }
  std::int64_t image() const { return channels * channel; }

  std::int64_t channels;
  std::int64_t pixels;
  std::int64_t bins;
  bool is_sensitive;
  std::int64_t channel;  // The elements of an image behind one channel of the bins.
};

template <typename Real>
void pool_channels_last(const Stencil<Real>& stencil, const Sizes& sizes, const Real* image,
                        Real* result) {
  using Own = Lanes<Real>;
  constexpr std::int64_t kLanes = Own::kCount;
  const std::int64_t channels = sizes.channels;
  for (std::int64_t bin = 0; bin < sizes.bins; ++bin, result += channels) {
    const std::span<const Tap<Real>> taps = stencil.taps(bin);
    const Real divisor = stencil.divisor(bin);
    std::int64_t channel = 0;
    for (; channel + 4 * kLanes <= channels; channel += 4 * kLanes) {
      typename Own::Vector a{};
      auto b = a;
      auto c = a;
      auto d = a;
      for (const auto [pixel, weight] : taps) {
        const Real* const source = image + pixel * channels + channel;
        a += weight * Own::load(source);
        b += weight * Own::load(source + kLanes);
        c += weight * Own::load(source + 2 * kLanes);
        d += weight * Own::load(source + 3 * kLanes);
      }
      Own::store(result + channel, a / divisor);
      Own::store(result + channel + kLanes, b / divisor);
      Own::store(result + channel + 2 * kLanes, c / divisor);
      Own::store(result + channel + 3 * kLanes, d / divisor);
    }
    for (; channel < channels; ++channel) {
      Real total = 0;
      for (const auto [pixel, weight] : taps) total += weight * image[pixel * channels + channel];
      result[channel] = total / divisor;
    }
  }
}

// Four channels at a time share the taps. Past the last channel, they repeat it.
template <typename Real>
void pool_channels_first(const Stencil<Real>& stencil, const Sizes& sizes, const Real* image,
                         Real* result) {
  for (std::int64_t first = 0; first < sizes.channels; first += 4) {
    const auto own = [&](int i) { return std::min(first + i, sizes.channels - 1); };
    for (std::int64_t bin = 0; bin < sizes.bins; ++bin) {
      const Real* const planes[] = {
          image + sizes.plane(own(0), bin), image + sizes.plane(own(1), bin),
          image + sizes.plane(own(2), bin), image + sizes.plane(own(3), bin)};
      Real totals[4] = {};
      for (const auto [pixel, weight] : stencil.taps(bin)) {
        totals[0] += weight * planes[0][pixel];
        totals[1] += weight * planes[1][pixel];
        totals[2] += weight * planes[2][pixel];
        totals[3] += weight * planes[3][pixel];
      }
      const Real divisor = stencil.divisor(bin);
      result[own(0) * sizes.bins + bin] = totals[0] / divisor;
      result[own(1) * sizes.bins + bin] = totals[1] / divisor;
      result[own(2) * sizes.bins + bin] = totals[2] / divisor;
      result[own(3) * sizes.bins + bin] = totals[3] / divisor;
    }
  }
}

template <typename Real>
std::int32_t pool(const RoutineCall& call) {
  if (!has_bins(call)) return 0;
  const Sizes sizes(call.arguments);
  Stencil<Real> stencil(call.arguments);
  for (std::int64_t task = call.first_task; task < call.task_limit; ++task) {
    const Real* const box = call.tensor<const Real>(1) + task * kBoxNumbers;
    const std::int64_t position = image_of(box, call.arguments[Images]);
    if (position < 0) return kNoSuchImage;
    stencil.place(box);
    (call.arguments[ChannelsLast] != 0
         ? pool_channels_last<Real>
         : pool_channels_first<Real>)(stencil, sizes,
                                      call.tensor<const Real>(0) + position * sizes.image(),
                                      call.tensor<Real>(2) + task * sizes.channels * sizes.bins);
  }
  return 0;
}

struct Block {
  std::int64_t first;
  std::int64_t end;
};

template <typename Real>
void spread_channels_last(const Stencil<Real>& stencil, const Sizes& sizes, Block block,
                          const Real* bins, Real* image) {
  using Own = Lanes<Real>;
  const std::int64_t channels = sizes.channels;
  for (std::int64_t bin = 0; bin < sizes.bins; ++bin, bins += channels) {
    const std::span<const Tap<Real>> taps = stencil.taps(bin);
    const Real divisor = stencil.divisor(bin);
    std::int64_t channel = block.first;
    for (; channel + 2 * Own::kCount <= block.end; channel += 2 * Own::kCount) {
      const auto a = Own::load(bins + channel) / divisor;
      const auto b = Own::load(bins + channel + Own::kCount) / divisor;
      for (const auto [pixel, weight] : taps) {
        Real* const target = image + pixel * channels + channel;
        Own::store(target, Own::load(target) + weight * a);
        Own::store(target + Own::kCount, Own::load(target + Own::kCount) + weight * b);
      }
    }
    for (; channel < block.end; ++channel) {
      const Real share = bins[channel] / divisor;
      for (const auto [pixel, weight] : taps) image[pixel * channels + channel] += weight * share;
    }
  }
}

template <typename Real>
void spread_channels_first(const Stencil<Real>& stencil, const Sizes& sizes, Block block,
                           const Real* bins, Real* image) {
  for (std::int64_t channel = block.first; channel < block.end; ++channel) {
    for (std::int64_t bin = 0; bin < sizes.bins; ++bin) {
      const Real share = bins[channel * sizes.bins + bin] / stencil.divisor(bin);
      Real* const plane = image + sizes.plane(channel, bin);
      for (const auto [pixel, weight] : stencil.taps(bin)) plane[pixel] += weight * share;
    }
  }
}

// A task owns its part of the result, and adds the boxes to it in their order.
template <typename Real>
std::int32_t spread(const RoutineCall& call) {
  const Sizes sizes(call.arguments);
  const bool channels_last = call.arguments[ChannelsLast] != 0;
  const std::int64_t width = channels_in_block(channels_last);
  const std::int64_t blocks = (sizes.channels + width - 1) / width;
  Stencil<Real> stencil(call.arguments);
  for (std::int64_t task = call.first_task; task < call.task_limit; ++task) {
    const Block block{task % blocks * width, std::min((task % blocks + 1) * width, sizes.channels)};
    Real* const image = call.tensor<Real>(2) + task / blocks * sizes.image();
    for (std::int64_t pixel = 0; channels_last && pixel < sizes.pixels; ++pixel)
      std::fill_n(image + pixel * sizes.channels + block.first, block.end - block.first, 0);
    if (!channels_last)
      std::fill(image + sizes.plane(block.first, 0), image + sizes.plane(block.end, 0), 0);

    for (std::int64_t i = 0; has_bins(call) && i < call.arguments[Boxes]; ++i) {
      const Real* const box = call.tensor<const Real>(1) + i * kBoxNumbers;
      const std::int64_t position = image_of(box, call.arguments[Images]);
      if (position < 0) return kNoSuchImage;
      if (position != task / blocks) continue;
      stencil.place(box);
      (channels_last ? spread_channels_last<Real>
                     : spread_channels_first<Real>)(stencil, sizes, block,
                                                    call.tensor<const Real>(0) +
                                                        i * sizes.channels * sizes.bins,
                                                    image);
    }
  }
  return 0;
}

// As in torchvision, an empty bin gives 0, NaN never wins, and nothing is below the lowest float32.
template <typename Real>
void find_maximum(const Real* plane, std::int64_t width, Pixels ys, Pixels xs, Real& result,
                  std::int32_t& winner) {
  const bool is_empty = ys.end <= ys.first || xs.end <= xs.first;
  Real best = is_empty ? 0 : std::numeric_limits<float>::lowest();
  std::int64_t found = -1;
  for (std::int64_t y = ys.first; y < ys.end; ++y) {
    for (std::int64_t pixel = y * width + xs.first; pixel < y * width + xs.end; ++pixel) {
      found = plane[pixel] > best ? pixel : found;
      best = plane[pixel] > best ? plane[pixel] : best;
    }
  }
  result = best;
  winner = static_cast<std::int32_t>(found);
}

template <typename Real>
std::int32_t find_maxima(const RoutineCall& call) {
  if (!has_bins(call)) return 0;
  const Sizes sizes(call.arguments);
  std::vector<Pixels> axes[2];
  for (std::int64_t task = call.first_task; task < call.task_limit; ++task) {
    const Real* const box = call.tensor<const Real>(1) + task * kBoxNumbers;
    const std::int64_t position = image_of(box, call.arguments[Images]);
    if (position < 0) return kNoSuchImage;
    for (const int axis : {0, 1}) {
      axes[axis].clear();
      for (std::int64_t bin = 0; bin < call.arguments[Rows + axis]; ++bin)
        axes[axis].push_back(pixels_of(call.arguments, box, axis, bin));
    }
    const Real* plane = call.tensor<const Real>(0) + position * sizes.image();
    Real* result = call.tensor<Real>(2) + task * sizes.channels * sizes.bins;
    std::int32_t* winner = call.tensor<std::int32_t>(3) + task * sizes.channels * sizes.bins;
    for (std::int64_t channel = 0; channel < sizes.channels; ++channel, plane += sizes.pixels) {
      for (const Pixels ys : axes[0]) {
        for (const Pixels xs : axes[1])
          find_maximum(plane, call.arguments[Width], ys, xs, *result++, *winner++);
      }
    }
  }
  return 0;
}

template <auto OfFloats, auto OfDoubles>
std::int32_t by_dtype(const RoutineCall& call) {
  return call.arguments[IsDouble] != 0 ? OfDoubles(call) : OfFloats(call);
}

}  // namespace

FIRESTEEL_ROUTINE(pool_regions, by_dtype<pool<float>, pool<double>>)
FIRESTEEL_ROUTINE(spread_regions, by_dtype<spread<float>, spread<double>>)
FIRESTEEL_ROUTINE(find_region_maxima, by_dtype<find_maxima<float>, find_maxima<double>>)

}  // namespace firesteel::routines::regions
