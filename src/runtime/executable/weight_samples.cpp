#include "runtime/executable/weight_samples.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numbers>
#include <set>

#include "support/dtype.h"

namespace firesteel::runtime {
namespace {

constexpr std::int64_t kLineBytes = 64;

// A tensor's elements in the order of memory, cut into lines that span no gap between them.
class Lines {
 public:
  explicit Lines(const TensorView& view)
      : first_(reinterpret_cast<const char*>(view.data)), run_bytes_(byte_size(view.dtype)) {
    std::vector<Axis> axes;
    std::int64_t row_major = 1;
    for (std::size_t axis = view.shape.size(); axis-- > 0; row_major *= view.shape[axis]) {
      const std::int64_t stride = view.strides.empty() ? row_major : view.strides[axis];
      if (view.shape[axis] == 0) return;
      if (view.shape[axis] > 1 && stride != 0)
        axes.push_back({view.shape[axis], stride * run_bytes_});
    }
    std::ranges::sort(axes, {}, &Axis::step);
    count_ = 1;
    for (const Axis& axis : axes) {
      if (axis.step == run_bytes_) {
        run_bytes_ *= axis.size;
      } else {
        runs_.push_back(axis);
        count_ *= axis.size;
      }
    }
    lines_in_run_ = (run_bytes_ + kLineBytes - 1) / kLineBytes;
    count_ *= lines_in_run_;
  }

  std::int64_t count() const { return count_; }

  std::string_view operator[](std::int64_t line) const {
    const std::int64_t within = line % lines_in_run_ * kLineBytes;
    const char* address = first_ + within;
    std::int64_t run = line / lines_in_run_;
    for (const auto [size, step] : runs_) {
      address += run % size * step;
      run /= size;
    }
    return {address, static_cast<std::size_t>(std::min(kLineBytes, run_bytes_ - within))};
  }

  // One line from each of at most `parts` equal parts. Its place within the part moves on by the
  // golden ratio, so that no width of a row has them all fall in the same columns.
  std::vector<std::int64_t> spread(std::int64_t parts) const {
    parts = std::min(parts, count_);
    std::vector<std::int64_t> lines;
    for (std::int64_t part = 0; part < parts; ++part) {
      const std::int64_t begin = count_ * part / parts;
      const std::int64_t end = count_ * (part + 1) / parts;
      const auto width = static_cast<double>(end - begin);
      const double turns = static_cast<double>(part) * std::numbers::phi;
      lines.push_back(begin + static_cast<std::int64_t>((turns - std::floor(turns)) * width));
    }
    return lines;
  }

 private:
  struct Axis {
    std::int64_t size;
    std::int64_t step;  // In bytes.
  };

  const char* first_;
  std::int64_t run_bytes_;  // Of elements that lie side by side.
  std::vector<Axis> runs_;
  std::int64_t lines_in_run_ = 1;
  std::int64_t count_ = 0;
};

constexpr std::int64_t kMostSpreadLines = 32;

// How many lines a weight pays for. Each may cost a call a cache miss, and all of them should take
// under a hundredth of the time in which the call multiplies by the weight.
std::int64_t affordable_lines(std::int64_t bytes) {
  constexpr std::int64_t kSmallStep = 32 << 10;  // Such weights and their lines stay in the cache.
  constexpr std::int64_t kMostSmallSteps = 6;
  constexpr std::int64_t kLargeStep = 1 << 20;
  return 1 + std::min(bytes / kSmallStep, kMostSmallSteps) + (bytes / kLargeStep);
}

// The lines with the smallest magnitude but zero, and with the largest of each sign. A float's
// magnitudes are in the order of their bits.
template <typename Bits>
std::array<std::int64_t, 3> find_extreme_lines(const Lines& lines) {
  // Among this many lines, an extreme is within the outer 0.01% of the weight.
  constexpr std::int64_t kMostSearched = 4096;
  constexpr Bits kMagnitude = std::numeric_limits<Bits>::max() >> 1;
  Bits smallest = kMagnitude;
  std::array<Bits, 2> largest{};
  std::array<std::int64_t, 3> found{};
  for (const std::int64_t line : lines.spread(kMostSearched)) {
    const std::string_view bytes = lines[line];
    for (std::size_t at = 0; at < bytes.size(); at += sizeof(Bits)) {
      Bits bits = 0;
      std::memcpy(&bits, &bytes[at], sizeof bits);
      const Bits magnitude = bits & kMagnitude;
      const int sign = bits > kMagnitude ? 1 : 0;
      if (magnitude > largest[sign]) {
        largest[sign] = magnitude;
        found[sign] = line;
      }
      if (static_cast<Bits>(magnitude - 1) < smallest) {  // Zero wraps round.
        smallest = magnitude - 1;
        found[2] = line;
      }
    }
  }
  return found;
}

std::array<std::int64_t, 3> find_extreme_lines(const Lines& lines, DType dtype) {
  switch (byte_size(dtype)) {
    case 1: return find_extreme_lines<std::uint8_t>(lines);
    case 2: return find_extreme_lines<std::uint16_t>(lines);
    case 4: return find_extreme_lines<std::uint32_t>(lines);
    default: return find_extreme_lines<std::uint64_t>(lines);
  }
}

}  // namespace

std::size_t WeightSamples::add(const TensorView& weight) {
  const Lines lines(weight);
  if (lines.count() == 0) return 0;
  const std::vector<std::int64_t> spread = lines.spread(kMostSpreadLines);
  const std::array<std::int64_t, 3> extremes = find_extreme_lines(lines, weight.dtype);

  // The fixed cost of a call pays for one more full set of lines, which its weights share.
  const std::int64_t count = std::min(
      std::ssize(spread), affordable_lines(lines.count() * kLineBytes) +
                              (kMostSpreadLines / static_cast<std::int64_t>(weight_count_)));
  std::set<std::int64_t> watched(extremes.begin(), extremes.end());
  for (std::int64_t i = 0; i < count; ++i) {
    watched.insert(spread[((2 * i) + 1) * std::ssize(spread) / (2 * count)]);
  }
  for (const std::int64_t line : watched) copies_ += lines_.emplace_back(lines[line]);

  std::string all;
  for (const std::int64_t line : spread) all += lines[line];
  for (const std::int64_t line : extremes) all += lines[line];
  return std::hash<std::string>()(all);
}

bool WeightSamples::are_unchanged() const {
  // As many misses as a core can wait for at once.
  constexpr std::size_t kAhead = 24;
  const char* copy = copies_.data();
  for (std::size_t i = 0; i < lines_.size(); ++i) {
    if (i + kAhead < lines_.size()) __builtin_prefetch(lines_[i + kAhead].data());
    const std::string_view line = lines_[i];
    // Of a constant length, the comparison is a few instructions.
    const bool is_same = line.size() == kLineBytes
                             ? std::memcmp(line.data(), copy, kLineBytes) == 0
                             : std::memcmp(line.data(), copy, line.size()) == 0;
    if (!is_same) return false;
    copy += line.size();
  }
  return true;
}

}  // namespace firesteel::runtime
