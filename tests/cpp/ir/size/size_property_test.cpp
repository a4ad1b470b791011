// Random expressions, computed both as sizes and as plain integers.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <string>

#include "harness/random.h"
#include "ir/size/size.h"
#include "support/text.h"

namespace firesteel {
namespace {

using harness::Random;

constexpr int kPoints = 24;
constexpr int kParameters = 3;
constexpr int kCounters = 3;
using Values = std::array<std::int64_t, kPoints>;

// A size, how it was written, and its plain value at each point.
struct Expression {
  Size size;
  std::string written;
  Values values;

  std::int64_t least() const { return *std::ranges::min_element(values); }
  std::int64_t most() const { return *std::ranges::max_element(values); }
};

std::int64_t plain(char operation, std::int64_t a, std::int64_t b) {
  switch (operation) {
    case '+': return a + b;
    case '-': return a - b;
    case '*': return a * b;
    case '<': return std::min(a, b);
    case '>': return std::max(a, b);
    case '%': return a - (b * plain('/', a, b));
    default: break;
  }
  if (b == 0) return 0;
  return a % b != 0 && (a < 0) != (b < 0) ? (a / b) - 1 : a / b;
}

Size symbolic(char operation, const Size& a, const Size& b) {
  switch (operation) {
    case '+': return a + b;
    case '-': return a - b;
    case '*': return a * b;
    case '<': return min(a, b);
    case '>': return max(a, b);
    case '%': return a % b;
    default: return a / b;
  }
}

Expression combine(char operation, const Expression& a, const Expression& b) {
  Expression result{symbolic(operation, a.size, b.size),
                    operation == '<' || operation == '>'
                        ? text("{}({}, {})", operation == '<' ? "min" : "max", a.written, b.written)
                        : text("({} {} {})", a.written, operation, b.written)};
  for (int i = 0; i < kPoints; ++i) result.values[i] = plain(operation, a.values[i], b.values[i]);
  return result;
}

Expression number(std::int64_t value) {
  Expression result{value, std::to_string(value)};
  result.values.fill(value);
  return result;
}

class Expressions {
 public:
  explicit Expressions(std::uint64_t seed) : random_(seed), legend_(text("seed {}", seed)) {
    for (int id = 0; id < kParameters; ++id) add_parameter(id);
    for (int id = 0; id < kCounters; ++id) add_counter(id);
  }

  Expression make(int depth) {
    if (depth == 0 || random_.percent(10)) {
      return random_.percent(30) ? number(random_.between(-6, 12)) : random_.pick(symbols_);
    }
    if (random_.percent(15)) return piece_of_index();
    const char operation = random_.pick({'+', '+', '-', '*', '*', '/', '/', '%', '<', '>'});
    Expression a = make(depth - 1);
    const bool divides = operation == '/' || operation == '%';
    const bool by_number = (divides || operation == '*') && random_.percent(60);
    const Expression b =
        by_number ? number(random_.pick({-3, 2, 2, 3, 4, 6, 8, 12})) : make(depth - 1);
    // An index may assume that it is not divided by zero.
    if (divides && has_counters(a.size) && std::ranges::count(b.values, 0) > 0) return a;
    const Expression result = combine(operation, a, b);
    return std::max(result.most(), -result.least()) < 1000000 ? result : a;
  }

  std::int64_t value_at(const Size& size, int point) const {
    std::array<std::int64_t, kParameters> parameters{};
    for (int id = 0; id < kParameters; ++id) parameters[id] = symbols_[id].values[point];
    const Size closed = substitute(size, [&](const Atom& symbol) -> std::optional<Size> {
      if (symbol.kind != Atom::Kind::Counter) return std::nullopt;
      return symbols_[kParameters + symbol.id].values[point];
    });
    return evaluate(closed, parameters);
  }

  const Expression& counter(int id) const { return symbols_[kParameters + id]; }
  const std::string& legend() const { return legend_; }

 private:
  void add_parameter(int id) {
    const std::int64_t low = id == 0 ? random_.between(1, 2) : random_.pick({-4, 0, 0, 1, 2, 2});
    const std::int64_t high = low + random_.between(1, 14);
    const Range range{low < 0 && random_.percent(50) ? Range{}.low : low,
                      random_.percent(70) ? Range{}.high : high};
    Expression symbol{Size::parameter(id, range, random_.between(low, high)), text("s{}", id)};
    for (std::int64_t& value : symbol.values) value = near_ends(low, high);
    legend_ += text(", s{} in [{}, {}]", id, range.low, range.high);
    symbols_.push_back(symbol);
  }

  void add_counter(int id) {
    Expression extent = number(random_.between(1, 12));
    if (random_.percent(60)) {
      const Expression& parameter = symbols_[random_.below(kParameters)];
      const Expression sized = combine(random_.pick({'+', '*', '>', '<'}), parameter, extent);
      if (sized.least() > 0) extent = sized;
      if (parameter.least() > 0 && random_.percent(50)) extent = parameter;
    }
    Expression symbol{Size::counter(id, extent.size), text("i{}", id)};
    for (int i = 0; i < kPoints; ++i) symbol.values[i] = near_ends(0, extent.values[i] - 1);
    legend_ += text(", i{} < {}", id, extent.written);
    symbols_.push_back(symbol);
    extents_.push_back(extent);
  }

  // Wrong bounds show at the ends.
  std::int64_t near_ends(std::int64_t low, std::int64_t high) {
    return random_.pick({low, high, random_.between(low, high), random_.between(low, high)});
  }

  // What a reshape does: joins counters into one index, and splits it another way.
  Expression piece_of_index() {
    Expression index = number(0);
    for (int id = random_.below(2); id < kCounters; ++id) {
      index = combine('+', combine('*', index, extents_[id]), counter(id));
    }
    for (int cuts = random_.below(3); cuts >= 0; --cuts) {
      Expression divisor = random_.pick(extents_);
      if (random_.percent(40)) divisor = combine('*', divisor, random_.pick(extents_));
      if (random_.percent(20)) divisor = number(random_.between(2, 8));
      index = combine(random_.pick({'/', '%'}), index, divisor);
    }
    return index;
  }

  Random random_;
  std::string legend_;
  std::vector<Expression> symbols_;
  std::vector<Expression> extents_;
};

constexpr int kQuickCases = 3000;

TEST(SizeProperty, SimplifiedFormsKeepTheirValuesRangesAndDivisors) {
  for (const std::uint64_t seed : harness::seeds(kQuickCases)) {
    Expressions expressions(seed);
    const Expression x = expressions.make(1 + static_cast<int>(seed % 4));
    SCOPED_TRACE(text("{}: {} became {}", expressions.legend(), x.written, to_string(x.size)));
    for (int i = 0; i < kPoints; ++i) {
      ASSERT_EQ(expressions.value_at(x.size, i), x.values[i]);
      ASSERT_EQ(x.values[i] % std::max<std::int64_t>(x.size.known_divisor(), 1), 0);
    }
    ASSERT_LE(x.size.range().low, x.least());
    ASSERT_GE(x.size.range().high, x.most());
  }
}

TEST(SizeProperty, NothingFalseIsProved) {
  for (const std::uint64_t seed : harness::seeds(kQuickCases)) {
    Expressions expressions(seed);
    const Expression a = expressions.make(1 + static_cast<int>(seed % 3));
    const Expression x = combine('-', a, expressions.make(static_cast<int>(seed / 3 % 3)));
    SCOPED_TRACE(text("{}: {} became {}", expressions.legend(), x.written, to_string(x.size)));
    // Each claim misses by just one.
    ASSERT_FALSE(provably_less(x.least(), x.size));
    ASSERT_FALSE(provably_less(x.size, x.most()));
    ASSERT_FALSE(provably_different(x.size, x.values[0]));
  }
}

TEST(SizeProperty, AStrideTakesItsCounterOutWhole) {
  for (const std::uint64_t seed : harness::seeds(kQuickCases)) {
    Expressions expressions(seed);
    const Expression x = expressions.make(3);
    const Size& counter = expressions.counter(static_cast<int>(seed % kCounters)).size;
    if (const auto stride = stride_along(x.size, counter)) {
      SCOPED_TRACE(text("{}: {}", expressions.legend(), x.written));
      ASSERT_FALSE(depends_on(*stride, counter));
      ASSERT_FALSE(depends_on(x.size - *stride * counter, counter));
    }
  }
}

}  // namespace
}  // namespace firesteel
