// Whole transforms: of any length, of real signals, and of one signal that fills the lanes alone.
#pragma once

#include "routines/fourier/lanes.h"

namespace firesteel::routines::fft {

template <typename Real, int Bytes>
class Transformer {
 public:
  explicit Transformer(const Job<Real>& job)
      : job_(job),
        plan_(job.plan),
        length_(job.purpose.length),
        points_(plan_.points),
        is_packed_(points_ != length_),
        is_convolution_(plan_.working != points_) {
    const std::int64_t array_bytes = fourier_array_bytes(plan_.working);
    data_ = reinterpret_cast<Complex*>(job.scratch);
    spare_ = reinterpret_cast<Complex*>(job.scratch + array_bytes);
    const std::int64_t plane = fourier_plane_bytes(plan_.working, sizeof(Real)) / sizeof(Real);
    Real* const first = reinterpret_cast<Real*>(job.scratch + (2 * (array_bytes + kWidestVector)));
    signal_ = {first, first + plane};
    other_ = {first + (2 * plane), first + (3 * plane)};
  }

  void run() {
    const std::int64_t group = job_.purpose.is_alone ? 1 : kCount;
    for (std::int64_t i = 0; i < job_.count; i += group) {
      if (job_.purpose.is_alone) {
        run_alone(planes_of(job_.from, i), planes_of(job_.to, i));
      } else {
        run_in_lanes(planes_of(job_.from, i), planes_of(job_.to, i),
                     std::min(group, job_.count - i));
      }
    }
  }

 private:
  using L = Lanes<Real, Bytes>;
  using Complex = typename L::Complex;
  using Block = typename L::Block;
  using Order = typename L::Order;
  static constexpr std::int64_t kCount = L::kCount;

  struct Planes {
    Real* real;
    Real* imaginary;

    FIRESTEEL_INLINE Complex load(std::int64_t k) const {
      return {L::load(real + k), L::load(imaginary + k)};
    }
    // Elements k, k - 1, ...
    FIRESTEEL_INLINE Complex load_backwards(std::int64_t k) const {
      const Complex z = load(k - kCount + 1);
      return {L::reversed(z.real, Order{}), L::reversed(z.imaginary, Order{})};
    }
    FIRESTEEL_INLINE void store(std::int64_t k, const Complex& z) const {
      L::store(real + k, z.real);
      L::store(imaginary + k, z.imaginary);
    }
    Planes from(std::int64_t k) const { return {real + k, imaginary + k}; }
    Planes exchanged() const { return {imaginary, real}; }
  };

  static Planes planes_of(const Signals<Real>& all, std::int64_t i) {
    return {all.real + (i * all.gap),
            all.imaginary != nullptr ? all.imaginary + (i * all.gap) : nullptr};
  }

  // With z = x[even] + i x[odd], twice the spectrum of x at k, from that of z at k and points - k.
  // From that of x at points - k and k, it gives what z is the forward transform of.
  template <typename Factor>
  FIRESTEEL_INLINE static Complex untangled(const Complex& a, const Complex& b, const Factor& x,
                                            const Factor& y) {
    return (a + b.conjugated()) + (a - b.conjugated()).times(x, y).over_i();
  }

  void gather(Planes from, Block block) {
    L::gather(from.real, block, &data_->real, 2);
    L::gather(from.imaginary, block, &data_->imaginary, 2);
  }

  void scatter(Planes to, Block block) const {
    L::scatter(&data_->real, 2, to.real, block);
    L::scatter(&data_->imaginary, 2, to.imaginary, block);
  }

  // A signal in each lane.

  void transform_lanes() {
    if (!is_convolution_) return L::transform(plan_.first, data_, spare_);
    const auto& [real, imaginary] = plan_.chirp;
    for (std::int64_t k = 0; k < points_; ++k) data_[k] = data_[k].times(real[k], imaginary[k]);
    for (std::int64_t k = points_; k < plan_.working; ++k) data_[k] = L::zero();
    L::transform(plan_.first, data_, spare_);
    for (std::int64_t k = 0; k < plan_.working; ++k)
      data_[k] = data_[k].times(plan_.filter.real[k], plan_.filter.imaginary[k]).exchanged();
    L::transform(plan_.first, data_, spare_);
    for (std::int64_t k = 0; k < points_; ++k)
      data_[k] = data_[k].exchanged().times(real[k], imaginary[k]);
  }

  void untangle_lanes(bool is_forward) {
    Complex* const z = data_;
    const std::int64_t points = points_;
    const Real* const real = plan_.untangling.real.data();
    const Real* const imaginary = plan_.untangling.imaginary.data();
    const Real scale = is_forward ? 0.5 : 1;
    // The root for points - k is the mirror image of that for k.
    for (std::int64_t k = 0; k <= points / 2; ++k) {
      const Complex a = z[is_forward ? k : points - k];
      const Complex b = z[is_forward ? points - k : k];
      z[k] = untangled(a, b, real[k], imaginary[k]) * scale;
      z[points - k] = untangled(b, a, -real[k], imaginary[k]) * scale;
    }
  }

  void clear_imaginary_ends() {
    data_[0].imaginary = typename L::Vector{};
    if (is_packed_) data_[points_].imaginary = typename L::Vector{};
  }

  void run_in_lanes(Planes from, Planes to, std::int64_t count) {
    const std::int64_t half = (length_ / 2) + 1;
    const std::int64_t spacing = is_packed_ ? 1 : 2;
    const Block in{job_.from.gap, job_.from.step, count,
                   job_.kind == Fourier::ToReal ? half : length_};
    const Block out{job_.to.gap, job_.to.step, count,
                    job_.kind == Fourier::FromReal ? half : length_};
    if (job_.kind == Fourier::FromReal) {
      L::gather(from.real, in, &data_->real, spacing);
      for (std::int64_t k = 0; !is_packed_ && k < length_; ++k)
        data_[k].imaginary = typename L::Vector{};
      transform_lanes();
      data_[points_] = data_[0];
      if (is_packed_) untangle_lanes(true);
      clear_imaginary_ends();
      return scatter(to, out);
    }
    gather(from, in);
    if (job_.kind != Fourier::ToReal) {
      transform_lanes();
      return scatter(to, out);
    }
    clear_imaginary_ends();
    if (is_packed_) untangle_lanes(false);
    for (std::int64_t k = 1; !is_packed_ && k < half; ++k) {
      data_[length_ - k] = data_[k];
      data_[k] = data_[k].conjugated();
    }
    transform_lanes();
    L::scatter(&data_->real, spacing, to.real, out);
  }

  // One signal, whose neighbouring elements are in the lanes.

  // Of the working length. `from` and `to` must differ.
  void transform_matrix(Planes from, Planes to) {
    const std::int64_t rows = plan_.rows;
    const std::int64_t columns = plan_.columns;
    for (std::int64_t j = 0; j < columns; j += kCount) {
      const std::int64_t count = std::min(kCount, columns - j);
      gather(from.from(j), {1, columns, count, rows});
      L::transform(plan_.first, data_, spare_);
      const Real* turn =
          plan_.turns.data() + (j / kFourierGroup * rows * 2 * kFourierGroup) + (j % kFourierGroup);
      for (Complex* z = data_; z != data_ + rows; ++z, turn += 2 * kFourierGroup)
        *z = z->times(L::load(turn), L::load(turn + kFourierGroup));
      scatter(to.from(j * rows), {rows, 1, count, rows});
    }
    for (std::int64_t k = 0; k < rows; k += kCount) {
      const Block block{1, rows, std::min(kCount, rows - k), columns};
      gather(to.from(k), block);
      L::transform(plan_.second, data_, spare_);
      scatter(to.from(k), block);
    }
  }

  static void multiply(Planes z, const Table<Real>& table, std::int64_t count) {
    for (std::int64_t k = 0; k < count; k += kCount)
      z.store(k, z.load(k).times(L::load(&table.real[k]), L::load(&table.imaginary[k])));
  }

  // The result is in `signal_`, which may have changed places with `other_`.
  void transform_signal() {
    if (!is_convolution_) {
      transform_matrix(signal_, other_);
      return std::swap(signal_, other_);
    }
    multiply(signal_, plan_.chirp, points_);
    for (std::int64_t k = points_; k < plan_.working; k += kCount) signal_.store(k, L::zero());
    transform_matrix(signal_, other_);
    multiply(other_, plan_.filter, plan_.working);
    transform_matrix(other_.exchanged(), signal_.exchanged());
    multiply(signal_, plan_.chirp, points_);
  }

  void untangle_signal(bool is_forward) {
    const auto& [real, imaginary] = plan_.untangling;
    const Planes z = signal_;
    const Planes to = other_;
    for (std::int64_t k = 0; k <= points_; k += kCount) {
      const Complex a = z.load(k);
      const Complex b = z.load_backwards(points_ - k);
      const auto x = L::load(&real[k]);
      const auto y = L::load(&imaginary[k]);
      to.store(k, is_forward ? untangled(a, b, x, y) * Real{0.5} : untangled(b, a, x, y));
    }
    std::swap(signal_, other_);
  }

  static void copy(const Real* from, std::int64_t from_step, Real* to, std::int64_t to_step,
                   std::int64_t count) {
    if (from_step == 1 && to_step == 1) {
      std::memcpy(to, from, count * sizeof(Real));
    } else {
      for (std::int64_t k = 0; k < count; ++k) to[k * to_step] = from[k * from_step];
    }
  }

  void read_real(const Real* from, std::int64_t step) {
    if (!is_packed_) {
      copy(from, step, signal_.real, 1, length_);
      std::memset(signal_.imaginary, 0, length_ * sizeof(Real));
      return;
    }
    std::int64_t k = 0;
    for (; step == 1 && k + kCount <= points_; k += kCount) {
      const auto a = L::load(from + (2 * k));
      const auto b = L::load(from + (2 * k) + kCount);
      signal_.store(
          k, {L::template unzipped<0>(a, b, Order{}), L::template unzipped<1>(a, b, Order{})});
    }
    for (; k < points_; ++k) {
      signal_.real[k] = from[2 * k * step];
      signal_.imaginary[k] = from[((2 * k) + 1) * step];
    }
  }

  void write_real(Real* to, std::int64_t step) const {
    if (!is_packed_) return copy(signal_.real, 1, to, step, length_);
    std::int64_t k = 0;
    for (; step == 1 && k + kCount <= points_; k += kCount) {
      const Complex z = signal_.load(k);
      L::store(to + (2 * k), L::template zipped<0>(z.real, z.imaginary, Order{}));
      L::store(to + (2 * k) + kCount, L::template zipped<1>(z.real, z.imaginary, Order{}));
    }
    for (; k < points_; ++k) {
      to[2 * k * step] = signal_.real[k];
      to[((2 * k) + 1) * step] = signal_.imaginary[k];
    }
  }

  void run_alone(Planes from, Planes to) {
    const std::int64_t step = job_.from.step;
    const std::int64_t count = job_.purpose.is_real ? (length_ / 2) + 1 : length_;
    if (!job_.purpose.is_real && !is_convolution_ && step == 1 && from.real != to.real)
      return transform_matrix(from, to);
    if (job_.kind == Fourier::FromReal) {
      read_real(from.real, step);
    } else {
      copy(from.real, step, signal_.real, 1, count);
      copy(from.imaginary, step, signal_.imaginary, 1, count);
    }
    if (job_.kind == Fourier::ToReal) {
      signal_.imaginary[0] = signal_.imaginary[points_] = 0;
      if (is_packed_) untangle_signal(false);
      for (std::int64_t k = 1; !is_packed_ && k < count; ++k) {
        signal_.real[length_ - k] = signal_.real[k];
        signal_.imaginary[length_ - k] = std::exchange(signal_.imaginary[k], -signal_.imaginary[k]);
      }
      transform_signal();
      return write_real(to.real, step);
    }
    transform_signal();
    if (job_.kind == Fourier::FromReal) {
      signal_.real[points_] = signal_.real[0];
      signal_.imaginary[points_] = signal_.imaginary[0];
      if (is_packed_) untangle_signal(true);
      signal_.imaginary[0] = signal_.imaginary[points_] = 0;
    }
    copy(signal_.real, 1, to.real, step, count);
    copy(signal_.imaginary, 1, to.imaginary, step, count);
  }

  const Job<Real>& job_;
  const Plan<Real>& plan_;
  std::int64_t length_;
  std::int64_t points_;
  bool is_packed_;
  bool is_convolution_;
  Complex* data_;
  Complex* spare_;
  Planes signal_;
  Planes other_;
};

}  // namespace firesteel::routines::fft
