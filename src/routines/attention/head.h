// One task of paged attention. Keys come in blocks, with a running maximum and sum for each query.
// The queries of a tile's tokens and of the head's group are the rows of two products, so a block
// is fetched once for all of them.
#pragma once

#include "routines/attention/engines.h"
#include "routines/attention/float_lanes.h"

namespace firesteel::routines::attention {

template <int Bytes, typename Element>
class Head {
 public:
  explicit Head(const Task& task)
      : task_(task),
        layer_(task.layer),
        tile_(task.step.tiles[task.tile]),
        group_(static_cast<int>(layer_.group())),
        rows_(tile_.tokens * group_),
        key_pitch_(paged::padded(layer_.key_size)),
        value_pitch_(paged::padded(layer_.value_size)),
        first_key_(std::max(tile_.first_key, oldest_key(0) / kBlockKeys * kBlockKeys)),
        queries_(task.scratch),
        sums_(queries_ + (rows_ * key_pitch_)),
        peaks_(sums_ + (rows_ * value_pitch_)),
        weights_(peaks_ + (rows_ * kLanes)),
        scores_(weights_ + (rows_ * kLanes)) {}

  void run() {
    if (task_.queries != nullptr) prefetch_first_keys();
    if (task_.keys != nullptr) store_tokens();
    if (task_.queries == nullptr) return;
    start_rows();
    const int groups = (rows_ + kMostRows - 1) / kMostRows;
    for (int key = first_key_; key < tile_.key_limit; key += kBlockKeys) {
      for (int i = 0; i < 2 * kBlockPages; ++i) pages_[i] = page_of(key + (i * kPageTokens));
      for (int i = 0; i < groups; ++i) {
        const int row = rows_ * i / groups;
        take_block<kMostRows>(key, row, (rows_ * (i + 1) / groups) - row);
      }
    }
    tile_.parts == 1 ? write_results() : join_parts();
  }

 private:
  using Lanes = FloatLanes<Bytes>;
  using Floats = typename Lanes::Floats;
  static constexpr int kLanes = Lanes::kCount;
  static constexpr int kPageTokens = paged::kPageTokens;
  static constexpr int kBlockKeys = paged::kBlockKeys;
  static constexpr int kBlockPages = kBlockKeys / kPageTokens;
  // The sums of a tile take three quarters of the registers.
  static constexpr int kMostRows = 6;
  static constexpr int kVectors = Bytes == 64 ? 4 : 2;
  static constexpr int kLineElements = 64 / sizeof(Element);

  int oldest_key(int token) const {
    const std::int64_t first = tile_.position + token + 1 - layer_.window;
    return layer_.window == 0 ? 0 : static_cast<int>(std::max<std::int64_t>(first, 0));
  }

  // Beyond the tile's keys it is the last page, whose scores are hidden there.
  Element* page_of(int key) const {
    const std::int64_t page = tile_.pages[std::min(key, tile_.key_limit - 1) / kPageTokens];
    return reinterpret_cast<Element*>(task_.step.cache + (page * task_.step.page_bytes)) +
           layer_.offset + (task_.head * layer_.head_elements());
  }
  std::int64_t to_values() const { return layer_.key_size * kPageTokens; }

  // Of a row among those of all heads and tokens of the step.
  std::int64_t place_of(int row) const {
    return ((tile_.first_row + (row / group_)) * layer_.heads) + (task_.head * group_) +
           (row % group_);
  }

  void prefetch_first_keys() const {
    for (int i = 0; i < kBlockPages; ++i) {
      const Element* const keys = page_of(first_key_ + (i * kPageTokens));
      for (std::int64_t at = 0; at < to_values(); at += kLineElements)
        __builtin_prefetch(keys + at);
    }
  }

  static Floats load_up_to(const float* from, std::int64_t count) {
    if (count >= kLanes) return Lanes::load(from);
    Floats x{};
    for (int lane = 0; lane < count; ++lane) x[lane] = from[lane];
    return x;
  }

  void store_tokens() const {
    const std::int64_t key_size = layer_.key_size;
    const std::int64_t value_size = layer_.value_size;
    for (int key = std::max(tile_.position, tile_.first_key); key < tile_.key_limit; ++key) {
      const std::int64_t source =
          ((tile_.first_row + key - tile_.position) * layer_.key_heads) + task_.head;
      Element* const column = page_of(key) + (key % kPageTokens);
      for (std::int64_t i = 0; i < key_size; i += kLanes) {
        Element rounded[kLanes];
        Lanes::store(rounded, load_up_to(task_.keys + (source * key_size) + i, key_size - i));
        const std::int64_t count = std::min<std::int64_t>(kLanes, key_size - i);
        for (int lane = 0; lane < count; ++lane) column[(i + lane) * kPageTokens] = rounded[lane];
      }
      Element* const row = page_of(key) + to_values() + (key % kPageTokens * value_pitch_);
      for (std::int64_t i = 0; i < value_pitch_; i += kLanes) {
        Lanes::store(row + i, load_up_to(task_.values + (source * value_size) + i, value_size - i));
      }
    }
  }

  void start_rows() const {
    const auto scale = static_cast<float>(layer_.scale / (layer_.softcap > 0 ? layer_.softcap : 1));
    for (int row = 0; row < rows_; ++row) {
      const float* const query = task_.queries + (place_of(row) * layer_.key_size);
      for (std::int64_t i = 0; i < layer_.key_size; i += kLanes) {
        Lanes::store(queries_ + (row * key_pitch_) + i,
                     load_up_to(query + i, layer_.key_size - i) * scale);
      }
      Lanes::store(peaks_ + (row * kLanes), Lanes::splat(std::numeric_limits<float>::lowest()));
      Lanes::store(weights_ + (row * kLanes), Floats{});
    }
    std::memset(sums_, 0, rows_ * value_pitch_ * sizeof(float));
  }

  template <int Rows>
  void take_block(int key, int row, int count) const {
    if constexpr (Rows > 1) {
      if (count < Rows) return take_block<Rows - 1>(key, row, count);
    }
    const int limit = std::min(tile_.key_limit, tile_.position + ((row + Rows - 1) / group_) + 1);
    const int keys = std::min(limit - key, kBlockKeys);
    if (keys <= 0) return;
    for (int i = 0; i < keys; i += kVectors * kLanes) score<Rows>(row, i);
    float decays[Rows];
    for (int i = 0; i < Rows; ++i) decays[i] = weigh(key, row + i, scores_ + (i * kBlockKeys));
    std::int64_t column = 0;
    for (; column + (kVectors * kLanes) <= value_pitch_; column += kVectors * kLanes) {
      add_values<Rows, kVectors>(row, column, keys, decays);
    }
    for (; column < value_pitch_; column += kLanes) add_values<Rows, 1>(row, column, keys, decays);
  }

  template <int Rows, int Vectors>
  [[gnu::always_inline]] static void add_products(Floats (&sums)[Rows][Vectors], const float* left,
                                                  std::int64_t pitch,
                                                  const Floats (&right)[Vectors]) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) sums[i][j] += left[i * pitch] * right[j];
    }
  }

  // Meanwhile it fetches the values of the same pages.
  template <int Rows>
  [[gnu::noinline]] void score(int row, int first) const {
    const Element* keys[kVectors];
    for (int j = 0; j < kVectors; ++j) {
      const int key = first + (j * kLanes);
      keys[j] = pages_[key / kPageTokens] + (key % kPageTokens);
    }
    const float* const queries = queries_ + (row * key_pitch_);
    const std::int64_t ahead = to_values();
    Floats sums[Rows][kVectors] = {};
    for (std::int64_t step = 0; step < layer_.key_size; ++step) {
      Floats right[kVectors];
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        right[j] = Lanes::load(keys[j] + (step * kPageTokens));
        if (j * kLanes % kPageTokens == 0)
          __builtin_prefetch(keys[j] + (step * kPageTokens) + ahead);
      }
      add_products(sums, queries + step, key_pitch_, right);
    }
    float* const scores = scores_ + first;
#pragma GCC unroll 32
    for (int i = 0; i < Rows * kVectors; ++i) {
      Lanes::store(scores + (i / kVectors * kBlockKeys) + (i % kVectors * kLanes),
                   sums[i / kVectors][i % kVectors]);
    }
  }

  // Turns a row's scores into weights, and gives the factor by which its earlier ones shrink.
  [[gnu::noinline]] float weigh(int key, int row, float* scores) const {
    constexpr int kCount = kBlockKeys / kLanes;
    const int token = row / group_;
    const int first = oldest_key(token) - key;
    const int limit = tile_.position + token + 1 - key;
    const Floats earlier = Lanes::load(peaks_ + (row * kLanes));
    Floats peak = earlier;
    Floats own[kCount];
    for (int i = 0; i < kCount; ++i) {
      own[i] = Lanes::load(scores + (i * kLanes));
      if (layer_.softcap > 0) own[i] = Lanes::tanh(own[i]) * static_cast<float>(layer_.softcap);
      if (first > 0 || limit < kBlockKeys) {
        const auto keys = Lanes::count_up(typename Lanes::Order()) + (i * kLanes);
        const Floats hidden = Lanes::splat(-std::numeric_limits<float>::infinity());
        own[i] = keys < first ? hidden : own[i];
        own[i] = keys >= limit ? hidden : own[i];
      }
      peak = Lanes::max(peak, own[i]);
    }
    peak = Lanes::largest(peak);
    const Floats decay = Lanes::exp(earlier - peak);
    Floats total = Lanes::load(weights_ + (row * kLanes)) * decay;
    for (int i = 0; i < kCount; ++i) {
      const Floats weight = Lanes::exp(own[i] - peak);
      Lanes::store(scores + (i * kLanes), weight);
      total += weight;
    }
    Lanes::store(peaks_ + (row * kLanes), peak);
    Lanes::store(weights_ + (row * kLanes), total);
    return decay[0];
  }

  // Meanwhile it fetches the keys of the next block.
  template <int Rows, int Vectors>
  [[gnu::noinline]] void add_values(int row, std::int64_t column, int keys,
                                    const float* decays) const {
    const std::int64_t pitch = value_pitch_;
    float* const place = sums_ + (row * pitch) + column;
    Floats sums[Rows][Vectors];
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Vectors; ++i) {
      sums[i / Vectors][i % Vectors] =
          Lanes::load(place + (i / Vectors * pitch) + (i % Vectors * kLanes)) * decays[i / Vectors];
    }
    for (int first = 0; first < keys; first += kPageTokens) {
      const Element* values = pages_[first / kPageTokens] + to_values() + column;
      const Element* ahead = pages_[kBlockPages + (first / kPageTokens)] + column;
      const int limit = std::min(keys, first + kPageTokens);
      for (int key = first; key < limit; ++key, values += pitch, ahead += pitch) {
        Floats right[Vectors];
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) {
          right[j] = Lanes::load(values + (j * kLanes));
          if (j * kLanes % kLineElements == 0) __builtin_prefetch(ahead + (j * kLanes));
        }
        add_products(sums, scores_ + key, kBlockKeys, right);
      }
    }
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Vectors; ++i) {
      Lanes::store(place + (i / Vectors * pitch) + (i % Vectors * kLanes),
                   sums[i / Vectors][i % Vectors]);
    }
  }

  float total_weight(int row) const {
    return Lanes::total(Lanes::load(weights_ + (row * kLanes)))[0];
  }

  void write_row(int row, float weight) const {
    float* const sums = sums_ + (row * value_pitch_);
    for (std::int64_t i = 0; i < value_pitch_; i += kLanes) {
      Lanes::store(sums + i, Lanes::load(sums + i) * (1 / weight));
    }
    std::copy_n(sums, layer_.value_size, task_.results + (place_of(row) * layer_.value_size));
  }

  void write_results() const {
    for (int row = 0; row < rows_; ++row) write_row(row, total_weight(row));
  }

  // A row's peak, weight and sums.
  float* partial(int part, int row) const {
    const std::int64_t token = tile_.first_partial + (part * tile_.tokens) + (row / group_);
    return task_.step.partials + (token * layer_.partial_floats()) +
           (((task_.head * group_) + (row % group_)) * (layer_.value_size + 2));
  }

  // The parts are added in their own order, so the result does not depend on which ends last.
  void join_parts() const {
    for (int row = 0; row < rows_; ++row) {
      float* const own = partial(tile_.part, row);
      own[0] = peaks_[row * kLanes];
      own[1] = total_weight(row);
      std::copy_n(sums_ + (row * value_pitch_), layer_.value_size, own + 2);
    }
    const std::atomic_ref arrivals(
        task_.step.arrivals[((task_.tile - tile_.part) * layer_.key_heads) + task_.head]);
    if (arrivals.fetch_add(1, std::memory_order_acq_rel) + 1 < tile_.parts) return;
    arrivals.store(0, std::memory_order_relaxed);
    std::memset(sums_, 0, rows_ * value_pitch_ * sizeof(float));
    for (int row = 0; row < rows_; ++row) {
      float peak = std::numeric_limits<float>::lowest();
      for (int part = 0; part < tile_.parts; ++part) peak = std::max(peak, partial(part, row)[0]);
      float weight = 0;
      for (int part = 0; part < tile_.parts; ++part) {
        const float* const own = partial(part, row);
        const float decay = Lanes::exp(Lanes::splat(own[0] - peak))[0];
        weight += own[1] * decay;
        for (std::int64_t i = 0; i < layer_.value_size; i += kLanes) {
          float* const sum = sums_ + (row * value_pitch_) + i;
          Lanes::store(sum,
                       Lanes::load(sum) + (load_up_to(own + 2 + i, layer_.value_size - i) * decay));
        }
      }
      write_row(row, weight);
    }
  }

  const Task& task_;
  const paged::Layer& layer_;
  const paged::Tile& tile_;
  int group_;
  int rows_;
  std::int64_t key_pitch_;
  std::int64_t value_pitch_;
  int first_key_;
  float* queries_;  // Scaled.
  float* sums_;     // Of weighted values.
  float* peaks_;    // A vector for each row, as the next is.
  float* weights_;
  float* scores_;
  const Element* pages_[2 * kBlockPages] = {};  // Of this block and the next.
};

template <int Bytes>
void run_head(const Task& task) {
  task.step.is_half ? Head<Bytes, std::uint16_t>(task).run() : Head<Bytes, float>(task).run();
}

}  // namespace firesteel::routines::attention
