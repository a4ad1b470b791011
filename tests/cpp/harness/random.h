// Seeded choices that are the same with every standard library.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <iterator>
#include <utility>
#include <vector>

namespace firesteel::harness {

class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) { state_ = bits(); }

  // SplitMix64.
  std::uint64_t bits() {
    std::uint64_t z = state_ += 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
  }

  // Both ends are included.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(high - low + 1));
  }
  int below(std::int64_t count) { return static_cast<int>(between(0, count - 1)); }
  double real(double low, double high) {
    return low + ((high - low) * static_cast<double>(bits() >> 11) * 0x1p-53);
  }
  bool percent(int chance) { return below(100) < chance; }

  template <typename T>
  T pick(std::initializer_list<T> items) {
    return items.begin()[below(std::ssize(items))];
  }
  template <typename Items>
  auto pick(const Items& items) {
    return items[below(std::ssize(items))];
  }

  std::vector<int> permutation(int count) {
    std::vector<int> order(count);
    for (int i = 0; i < count; ++i) {
      order[i] = i;
      std::swap(order[i], order[below(i + 1)]);
    }
    return order;
  }

 private:
  std::uint64_t state_;
};

// The seeds of a property test: `quick` of them from 0, unless FIRESTEEL_TEST_SEED names the first
// or FIRESTEEL_TEST_CASES their number. A seed without a number is run alone. FIRESTEEL_TEST_SCALE
// multiplies `quick`.
inline std::vector<std::uint64_t> seeds(int quick) {
  const char* first = std::getenv("FIRESTEEL_TEST_SEED");
  const char* cases = std::getenv("FIRESTEEL_TEST_CASES");
  const char* scale = std::getenv("FIRESTEEL_TEST_SCALE");
  const int usual = first != nullptr ? 1 : quick * (scale != nullptr ? std::atoi(scale) : 1);
  std::vector<std::uint64_t> all(cases != nullptr ? std::strtoull(cases, nullptr, 10) : usual);
  std::uint64_t next = first != nullptr ? std::strtoull(first, nullptr, 10) : 0;
  for (std::uint64_t& seed : all) seed = next++;
  return all;
}

}  // namespace firesteel::harness
