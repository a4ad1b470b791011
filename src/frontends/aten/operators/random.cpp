// Random numbers are a pure function of the run's seed, the number of the draw and the element's
// position, so they fuse like any arithmetic and do not depend on the number of threads.
#include <array>
#include <cmath>
#include <numbers>

#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

using Words = std::array<Value, 2>;

Words words_of(Value x) { return {to(x, DType::Int32), to(x >> 32, DType::Int32)}; }

// The highest `count` bits of a word, as a number that is not negative.
Value high_bits(Value word, int count) {
  return (word >> (32 - count)) & ((std::int64_t{1} << count) - 1);
}

// Threefry-2x32 with 20 rounds (Salmon et al., 2011). It needs no wide multiplication, which
// vector units lack.
Words threefry(const Words& key, const Words& counter) {
  constexpr std::array kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
  const std::array schedule = {key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA};
  Value a = counter[0] + schedule[0];
  Value b = counter[1] + schedule[1];
  for (int round = 0; round < 20; ++round) {
    const int turn = kRotations[round % 8];
    a = a + b;
    b = ((b << turn) | high_bits(b, turn)) ^ a;
    if (round % 4 == 3) {
      const int injection = (round + 1) / 4;
      a = a + schedule[injection % 3];
      b = b + (schedule[(injection + 1) % 3] + injection);
    }
  }
  return {a, b};
}

Words draw_words(Context& context, const Shape& shape) {
  RandomState& state = context.random;
  if (!state.seed)
    state.seed =
        add_node(context.graph, Primitive::Input, {}, {DType::Int64, {}}, InputAttributes{});
  constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  Value key = *state.seed + kGoldenRatio * static_cast<std::uint64_t>(state.draws++);
  for (const Size& round : state.rounds) {
    const Words mixed = threefry(words_of(key), words_of(size_value(context.graph, round)));
    key = (to_long(mixed[0]) << 32) | (to_long(mixed[1]) & 0xffffffff);
  }
  return threefry(words_of(key), words_of(reshape(iota(context.graph, product(shape)), shape)));
}

Value draw_long(Context& context, const Shape& shape) {
  const Words words = draw_words(context, shape);
  return (to_long(words[0]) << 32) | (to_long(words[1]) & 0xffffffff);
}

// As many bits as `dtype` holds, so that rounding to it cannot give 1.
Value draw_fraction(Context& context, const Shape& shape, DType dtype) {
  require(is_float(dtype), "it needs a float dtype");
  const Words words = draw_words(context, shape);
  const auto part = [&](Value word, int bits, int scale) {
    return to(high_bits(word, bits), compute_type(dtype)) * std::ldexp(1.0, -scale);
  };
  if (dtype == DType::Float64) return part(words[0], 26, 26) + part(words[1], 27, 53);
  const int bits = 1 - std::ilogb(epsilon_of(dtype));
  return part(words[0], bits, bits);
}

// Exponentially distributed, finite, and never 0.
Value draw_exponential(Context& context, const Shape& shape, DType dtype) {
  return -log1p(-maximum(draw_fraction(context, shape, compute_type(dtype)), 0x1p-60));
}

// Box and Muller's transform.
Value draw_normal(Context& context, const Shape& shape, DType dtype) {
  const Value radius = sqrt(2 * draw_exponential(context, shape, dtype));
  return radius * cos(draw_fraction(context, shape, compute_type(dtype)) * (2 * std::numbers::pi));
}

Value draw_integers(Context& context, const Shape& shape, Value low, Value high, DType dtype) {
  require(!known(low) || !known(high) || *known(low) < *known(high), "low must be less than high");
  const Value bits = draw_long(context, shape);
  const Value count = to_long(high) - to_long(low);
  // A count of 2^63 or more has wrapped. At least half of all numbers are then in range as they
  // are.
  const Value wide = where((bits >= to_long(low)) & (bits < to_long(high)), bits, bits - count);
  return to(where(count < 0, wide, to_long(low) + fmod(bits & highest(DType::Int64), count)),
            dtype);
}

template <Value (*Draw)(Context&, const Shape&, DType)>
Value of_shape(Context& context, const Shape& shape, OptionalDType wanted) {
  const DType dtype = wanted.value_or(context.default_dtype);
  return to(Draw(context, shape, dtype), dtype);
}

template <Value (*Draw)(Context&, const Shape&, DType)>
Value like(Context& context, Value x, OptionalDType dtype) {
  return of_shape<Draw>(context, x.shape(), dtype.value_or(x.dtype()));
}

Value bernoulli(Context& context, Value x, Term chance) {
  const Value p = to(chance.value, x.dtype() == DType::Float64 ? DType::Float64 : DType::Float32);
  const double fixed = known(p).value_or(kNan);
  if (!(fixed >= 0 && fixed <= 1)) {
    require_when_run((p >= 0) & (p <= 1), ErrorKind::Runtime, "probabilities must be in [0, 1]");
  }
  return to(draw_fraction(context, x.shape(), p.dtype()) < p, x.dtype());
}

Value normal(Context& context, const Shape& shape, Value mean, Value deviation) {
  if (!(known(deviation).value_or(-1) >= 0)) {
    require_when_run(deviation >= 0, ErrorKind::Runtime, "normal expects std >= 0.0");
  }
  return mean + deviation * draw_normal(context, shape, mean.dtype());
}

Value uniform(Context& context, Value x, Scalar low, Scalar high) {
  const Value drawn =
      context.rounded(low + (high - low) * draw_fraction(context, x.shape(), context.dtype));
  return where(drawn >= high, low, drawn);
}

// Without replacement, the categories whose exponential clocks ring first.
Value multinomial(Context& context, Value weights, const Size& count, bool replacement) {
  const int axis = weights.rank() - 1;
  require(axis == 0 || axis == 1, "the probabilities need 1 or 2 dimensions");
  require_when_run((weights >= 0) & (weights < kInfinity), ErrorKind::Runtime,
                   "probability tensor contains either `inf`, `nan` or element < 0");
  require_when_run(sum(weights, {axis}) > 0, ErrorKind::Runtime,
                   "invalid multinomial distribution (sum of probabilities <= 0)");
  if (!replacement) {
    require_sizes(weights, is_at_most(count, weights.size(axis)),
                  "too many samples without replacement");
    return argsort(weights / draw_exponential(context, weights.shape(), weights.dtype()), axis,
                   true, count);
  }
  const Value totals = scan(to(weights, DType::Float64), Primitive::Add, axis);
  const Value fractions =
      draw_fraction(context, joined(sub_shape(weights.shape(), 0, axis), {count}), DType::Float64);
  const Value points = fractions * narrow(totals, axis, totals.size(axis) - 1, 1);
  return search_sorted(totals, points, true);
}

Value kept_by_dropout(Context& context, Value x, Value probability) {
  const double fixed = known(probability).value_or(0);
  require(fixed >= 0 && fixed <= 1, "the probability must be in [0, 1]");
  return draw_fraction(context, x.shape(), DType::Float32) >= to(probability, DType::Float32);
}

Value drop(Value x, Value kept, Value probability) {
  return x * where(kept, 1 / (1 - probability), 0);
}

// Leaky ReLU whose slope is random in training; `noise` keeps the slopes for the backward pass.
Value random_relu(Context& context, Value x, const Tensor& noise, Scalar low, Scalar high,
                  bool training) {
  if (!training) return where(x > 0, x, x * ((low + high) * 0.5));
  const Value slopes =
      where(x <= 0, low + (high - low) * draw_fraction(context, x.shape(), x.dtype()), 1);
  context.writes.emplace_back(noise, slopes);
  return x * slopes;
}

void add_factories(Table& table) {
  table.add("rand", "size, OPTIONS", Keep, of_shape<draw_fraction>);
  table.add("randn", "size, OPTIONS", Keep, of_shape<draw_normal>);
  table.add("rand_like", "self, OPTIONS, memory_format=None", Keep, like<draw_fraction>);
  table.add("randn_like", "self, OPTIONS, memory_format=None", Keep, like<draw_normal>);
  constexpr std::string_view kOptions = "dtype=int64, layout=None, device=None, pin_memory=None";
  table.add("randint", text("high, size, {}", kOptions), Keep,
            [](Context& context, Value high, const Shape& shape, OptionalDType dtype) {
              return draw_integers(context, shape, number_like(high, 0), high,
                                   dtype.value_or(DType::Int64));
            });
  table.add("randint.low", text("low, high, size, {}", kOptions), Keep,
            [](Context& context, Value low, Value high, const Shape& shape, OptionalDType dtype) {
              return draw_integers(context, shape, low, high, dtype.value_or(DType::Int64));
            });
  table.add("randint_like", "self, high, OPTIONS, memory_format=None", Keep,
            [](Context& context, Value x, Value high, OptionalDType dtype) {
              return draw_integers(context, x.shape(), number_like(high, 0), high,
                                   dtype.value_or(x.dtype()));
            });
  table.add("randint_like.low_dtype", "self, low, high, OPTIONS, memory_format=None", Keep,
            [](Context& context, Value x, Value low, Value high, OptionalDType dtype) {
              return draw_integers(context, x.shape(), low, high, dtype.value_or(x.dtype()));
            });
  table.add("randperm", text("n, {}", kOptions), Keep,
            [](Context& context, const Size& n, OptionalDType dtype) {
              return to(argsort(draw_long(context, {n}), 0, false, n),
                        dtype.value_or(DType::Int64));
            });
}

void add_distributions(Table& table) {
  table.add("uniform", "self, from=0, to=1, generator=None", Same, uniform);
  table.add("normal_functional", "self, mean=0, std=1, generator=None", Same,
            [](Context& context, Value x, Scalar mean, Scalar deviation) {
              return normal(context, x.shape(), mean, deviation);
            });
  table.derive("normal_", Form::InPlace, "normal_functional");
  constexpr auto kNormal = [](Context& context, Value mean, Value deviation) {
    return normal(context, broadcast_shape({mean, deviation}), mean, deviation);
  };
  table.add("normal.Tensor_float", "mean, std=1, generator=None", Arithmetic, kNormal);
  table.add("normal.float_Tensor normal.Tensor_Tensor", "mean, std, generator=None", Arithmetic,
            kNormal);
  table.add("normal.float_float", "mean, std, size, generator=None, OPTIONS", Keep,
            [](Context& context, Value mean, Value deviation, const Shape& shape, Unused,
               OptionalDType wanted) {
              const DType dtype = wanted.value_or(context.default_dtype);
              return to(normal(context, shape, to(mean, compute_type(dtype)),
                               to(deviation, compute_type(dtype))),
                        dtype);
            });
  table.add("log_normal", "self, mean=1, std=2, generator=None", Same,
            [](Context& context, Value x, Scalar mean, Scalar deviation) {
              return exp(normal(context, x.shape(), mean, deviation));
            });
  table.add("exponential", "self, lambd=1, generator=None", Same,
            [](Context& context, Value x, Scalar rate) {
              require(known(rate).value_or(1) > 0, "lambd must be positive");
              return draw_exponential(context, x.shape(), x.dtype()) / rate;
            });
  table.add("cauchy", "self, median=0, sigma=1, generator=None", Same,
            [](Context& context, Value x, Scalar median, Scalar sigma) {
              const Value angle =
                  (draw_fraction(context, x.shape(), x.dtype()) - 0.5) * std::numbers::pi;
              return median + sigma * sin(angle) / cos(angle);
            });
  table.add("geometric", "self, p, generator=None", Keep, [](Context& context, Value x, double p) {
    require(p > 0 && p < 1, "p must be in (0, 1)");
    return to(ceil(draw_exponential(context, x.shape(), DType::Float64) / -std::log1p(-p)),
              x.dtype());
  });
  table.add("random.to", "self, to, generator=None", Keep,
            [](Context& context, Value x, Value high) {
              return draw_integers(context, x.shape(), number_like(high, 0), high, x.dtype());
            });
  table.add("random.from", "self, from, to, generator=None", Keep,
            [](Context& context, Value x, Value low, OptionalValue high) {
              support(high.has_value(), "a range without an upper end");
              return draw_integers(context, x.shape(), low, *high, x.dtype());
            });
  table.add("bernoulli", "self, generator=None", Keep,
            [](Context& context, Value x) { return bernoulli(context, x, {x}); });
  table.add("bernoulli.p bernoulli.Tensor", "self, p, generator=None", Keep, bernoulli);
  table.add("bernoulli_.float", "self, p=0.5, generator=None", Keep, bernoulli);
  table.add("multinomial", "self, num_samples, replacement=False, generator=None", Same,
            multinomial);
}

void add_noise(Table& table) {
  table.add("dropout", "input, p, train", Keep,
            [](Context& context, const Tensor& x, Term probability, bool train) -> Result {
              if (!train || known(probability.value) == 0) return Argument(x);
              const Value wide = widen(x.value());
              return to(dropout(context, wide, to(probability.value, wide.dtype())), x.dtype());
            });
  table.add("native_dropout", "input, p, train", Same,
            [](Context& context, Value x, Scalar probability, std::optional<bool> train) {
              if (train == false) return Values{x, truth(filled(x, x.shape(), 1))};
              const Value kept = kept_by_dropout(context, x, probability);
              return Values{drop(x, kept, probability), kept};
            });
  table.add("native_dropout_backward", "grad_output, mask, scale", Arithmetic,
            [](Value gradient, Value kept, Value scale) { return gradient * kept * scale; });
  table.add("rrelu_with_noise",
            "self, noise, lower=0.125, upper=0.3333333333333333, training=False, generator=None",
            Same, random_relu);
}

}  // namespace

Value dropout(Context& context, Value x, Value probability) {
  return drop(x, kept_by_dropout(context, x, probability), probability);
}

void add_random(Table& table) {
  add_factories(table);
  add_distributions(table);
  add_noise(table);
}

}  // namespace firesteel::aten
