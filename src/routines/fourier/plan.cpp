#include "routines/fourier/plan.h"

#include <cmath>
#include <list>
#include <mutex>
#include <numbers>

#include "routines/fourier/engines.h"

namespace firesteel::routines::fft {
namespace {

// The newest plan stays, whatever its size.
constexpr std::size_t kMostPlans = 32;
constexpr std::int64_t kMostBytes = std::int64_t{128} << 20;

struct Root {
  double real;
  double imaginary;
};

// exp(-2 pi i k / n), each from two short tables: sines would cost more than the transform.
class Roots {
 public:
  explicit Roots(std::int64_t n) {
    while (std::int64_t{1} << (2 * bits_) < n) ++bits_;
    for (std::int64_t k = 0; k < std::min(n, std::int64_t{1} << bits_); ++k)
      fine_.push_back(compute(k, n));
    for (std::int64_t k = 0; k < n; k += std::int64_t{1} << bits_) coarse_.push_back(compute(k, n));
  }

  Root operator[](std::int64_t k) const {
    const Root a = coarse_[k >> bits_];
    const Root b = fine_[k & ((std::int64_t{1} << bits_) - 1)];
    return {(a.real * b.real) - (a.imaginary * b.imaginary),
            (a.real * b.imaginary) + (a.imaginary * b.real)};
  }

 private:
  // From the nearest quarter turn, which makes those exact.
  static Root compute(std::int64_t k, std::int64_t n) {
    const std::int64_t quarters = ((8 * k) + n) / (2 * n);
    const double angle = std::numbers::pi / 2 * static_cast<double>((4 * k) - (quarters * n)) /
                         static_cast<double>(n);
    Root root{std::cos(angle), -std::sin(angle)};
    for (std::int64_t i = 0; i < quarters; ++i) root = {root.imaginary, -root.real};
    return root;
  }

  int bits_ = 8;
  std::vector<Root> fine_;
  std::vector<Root> coarse_;
};

template <typename Real, typename Element>
Table<Real> make_table(std::int64_t count, const Element& element) {
  Table<Real> table{std::vector<Real>(count + kFourierGroup),
                    std::vector<Real>(count + kFourierGroup)};
  for (std::int64_t k = 0; k < count; ++k) {
    const Root root = element(k);
    table.real[k] = static_cast<Real>(root.real);
    table.imaginary[k] = static_cast<Real>(root.imaginary);
  }
  return table;
}

std::int64_t next_radix(std::int64_t length) {
  // 4 x 4 is quicker than 8 x 2.
  if (length % 8 == 0 && length % 32 != 16) return 8;
  if (length % 4 == 0) return 4;
  std::int64_t radix = 2;
  while (length % radix != 0) ++radix;
  return radix;
}

template <typename Real>
Stages<Real> make_stages(std::int64_t length) {
  Stages<Real> stages;
  const Roots roots(length);
  for (std::int64_t left = length; left > 1; left = stages.back().count) {
    const std::int64_t radix = next_radix(left);
    Stage<Real>& stage = stages.emplace_back(Stage<Real>{radix, left / radix});
    const auto append = [&](std::int64_t k) {
      stage.factors.push_back(static_cast<Real>(roots[k].real));
      stage.factors.push_back(static_cast<Real>(roots[k].imaginary));
    };
    for (std::int64_t j = 0; j < radix; ++j) append(length / radix * j);
    for (std::int64_t p = 0; p < stage.count; ++p) {
      for (std::int64_t j = 1; j < radix; ++j) append(length / left * p * j);
    }
  }
  return stages;
}

// The least power of two that is long enough, times 1, 3 or 5, or for long ones also 9 or 15.
std::int64_t convolution_length(std::int64_t points) {
  std::int64_t best = kMostPadding * points;
  for (std::int64_t length : {1, 3, 5, 9, 15}) {
    while (length < (2 * points) - 1) length *= 2;
    best = std::min(best, length);
  }
  return best;
}

Table<double> spectrum_of(Table<double> signal, std::int64_t length) {
  struct alignas(kWidestVector) Line {
    std::array<std::byte, kWidestVector> bytes;
  };
  const Purpose purpose{length, false, true};
  std::vector<Line> scratch(
      ((2 * fourier_array_bytes(length)) + (4 * fourier_plane_bytes(length, sizeof(double)))) /
      kWidestVector);
  const Signals<double> signals{signal.real.data(), signal.imaginary.data(), length, 1};
  run(Job<double>{*plan_for<double>(purpose), Fourier::Forward, purpose, 1, signals, signals,
                  scratch[0].bytes.data()});
  return signal;
}

template <typename Real>
void add_convolution(Plan<Real>& plan) {
  const std::int64_t points = plan.points;
  const std::int64_t working = plan.working = convolution_length(points);
  const Roots roots(2 * points);
  std::int64_t square = 0;  // Modulo 2 * points, where k * k could overflow.
  const Table<double> chirp = make_table<double>(points, [&](std::int64_t k) {
    return roots[std::exchange(square, (square + (2 * k) + 1) % (2 * points))];
  });
  plan.chirp = make_table<Real>(
      points, [&](std::int64_t k) { return Root{chirp.real[k], chirp.imaginary[k]}; });
  const auto tap = [&](std::int64_t k) {
    const std::int64_t distance = std::min(k, working - k);
    return distance < points ? Root{chirp.real[distance], -chirp.imaginary[distance]} : Root{};
  };
  const Table<double> filter = spectrum_of(make_table<double>(working, tap), working);
  const double scale = 1 / static_cast<double>(working);
  plan.filter = make_table<Real>(working, [&](std::int64_t k) {
    return Root{filter.real[k] * scale, filter.imaginary[k] * scale};
  });
}

template <typename Real>
void add_matrix(Plan<Real>& plan) {
  for (std::int64_t side = 1; side * side <= plan.working; ++side) {
    if (plan.working % side == 0) plan.columns = side;
  }
  plan.rows = plan.working / plan.columns;
  const Roots roots(plan.working);
  const std::int64_t groups = (plan.columns + kFourierGroup - 1) / kFourierGroup;
  plan.turns.resize(groups * plan.rows * 2 * kFourierGroup);
  Real* turn = plan.turns.data();
  for (std::int64_t first = 0; first < plan.columns; first += kFourierGroup) {
    for (std::int64_t row = 0; row < plan.rows; ++row, turn += 2 * kFourierGroup) {
      for (std::int64_t i = 0; i < std::min(kFourierGroup, plan.columns - first); ++i) {
        const Root root = roots[row * (first + i)];
        turn[i] = static_cast<Real>(root.real);
        turn[kFourierGroup + i] = static_cast<Real>(root.imaginary);
      }
    }
  }
}

template <typename Real>
Plan<Real> make_plan(const Purpose& purpose) {
  Plan<Real> plan{.points = purpose.length};
  if (purpose.is_real && purpose.length % 2 == 0) {
    plan.points /= 2;
    const Roots roots(purpose.length);
    plan.untangling = make_table<Real>(plan.points + 1, [&](std::int64_t k) { return roots[k]; });
  }
  plan.working = plan.points;
  if (!is_smooth(plan.points)) add_convolution(plan);
  plan.rows = plan.working;
  plan.columns = 1;
  if (purpose.is_alone) add_matrix(plan);
  plan.first = make_stages<Real>(plan.rows);
  plan.second = make_stages<Real>(plan.columns);
  return plan;
}

template <typename Real>
class Cache {
 public:
  using Shared = std::shared_ptr<const Plan<Real>>;

  Shared find(const Purpose& purpose) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(recent_, purpose, &Entry::first);
    if (found == recent_.end()) return nullptr;
    recent_.splice(recent_.begin(), recent_, found);
    return found->second;
  }

  void add(const Purpose& purpose, const Shared& plan) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(recent_, [&](const Entry& entry) { return entry.first == purpose; });
    recent_.emplace_front(purpose, plan);
    while (recent_.size() > kMostPlans || (recent_.size() > 1 && bytes() > kMostBytes))
      recent_.pop_back();
  }

 private:
  using Entry = std::pair<Purpose, Shared>;

  // Of the tables that grow with the length.
  std::int64_t bytes() const {
    std::size_t numbers = 0;
    for (const auto& [purpose, plan] : recent_) {
      numbers += plan->turns.size();
      for (const Table<Real>* table : {&plan->untangling, &plan->chirp, &plan->filter})
        numbers += 2 * table->real.size();
    }
    return static_cast<std::int64_t>(numbers * sizeof(Real));
  }

  std::mutex mutex_;
  std::list<Entry> recent_;
};

}  // namespace

// No lock is held meanwhile, so threads that miss together each make the plan.
template <typename Real>
std::shared_ptr<const Plan<Real>> plan_for(const Purpose& purpose) {
  static Cache<Real> cache;
  if (auto plan = cache.find(purpose)) return plan;
  auto plan = std::make_shared<const Plan<Real>>(make_plan<Real>(purpose));
  cache.add(purpose, plan);
  return plan;
}

template std::shared_ptr<const Plan<float>> plan_for(const Purpose& purpose);
template std::shared_ptr<const Plan<double>> plan_for(const Purpose& purpose);

}  // namespace firesteel::routines::fft
