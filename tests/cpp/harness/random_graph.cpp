#include "harness/random_graph.h"

#include <algorithm>
#include <array>

#include "harness/random_values.h"

// Every random choice is a statement of its own or sits in braces: the order in which arguments are
// evaluated differs between compilers, and a seed must mean one graph.

namespace firesteel::harness {
namespace {

// Multiply-adds for each element of the budget: what the evaluator does in a blink.
constexpr std::int64_t kProductWork = 40;

class Generator {
 public:
  explicit Generator(Example& example)
      : example_(example),
        graph_(example.graph),
        random_(example.seed),
        values_(example, random_) {}

  void generate() {
    std::vector<Value>& earlier = values_.earlier;
    earlier.push_back(fresh());
    for (int steps = random_.pick({1, 2, 3, 4, 6, 8, 12}); steps > 0; --steps) {
      const Value x = random_.percent(80) ? earlier.back() : random_.pick(earlier);
      const Value y = step(x);
      if (values_.most(product(y.shape())) <= 4 * values_.budget() && y.rank() <= 6) {
        earlier.push_back(y);
      }
    }
    if (random_.percent(20)) add_update();
    if (random_.percent(6)) add_fault();
    std::vector<bool> used(graph_.nodes.size());
    for (const Node& node : graph_.nodes) {
      for (const NodeId operand : node.operands) used[operand] = true;
    }
    for (const Value value : earlier) {
      const bool wanted = value == earlier.back() || random_.percent(used[value.id] ? 8 : 80);
      if (wanted) output(value, values_.layout(value.shape()));
    }
  }

 private:
  Value fresh() {
    const DType dtype = values_.dtype();
    const int rank = random_.pick({0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5});
    return values_.input({dtype, values_.shape(rank, values_.budget())});
  }

  Value within(Domain domain, Value x) {
    return admits(domain, x.dtype()) ? x : cast(x, values_.dtype(domain));
  }

  // A recipe, and how often it is taken.
  struct Choice {
    Value (Generator::*recipe)(Value);
    int weight;
    int least_rank;
  };

  Value step(Value x) {
    static constexpr std::array<Choice, 20> kChoices = {{
        {&Generator::unary, 9, 0},      {&Generator::binary, 14, 0},
        {&Generator::ternary, 4, 0},    {&Generator::converted, 4, 0},
        {&Generator::reshaped, 7, 0},   {&Generator::permuted, 7, 2},
        {&Generator::stretched, 2, 0},  {&Generator::sliced, 6, 1},
        {&Generator::windowed, 3, 1},   {&Generator::padded, 3, 1},
        {&Generator::inserted, 3, 1},   {&Generator::concatenated, 4, 1},
        {&Generator::gathered, 4, 1},   {&Generator::scattered, 3, 1},
        {&Generator::reduced, 10, 1},   {&Generator::scanned, 4, 1},
        {&Generator::normalized, 6, 1}, {&Generator::multiplied, 9, 0},
        {&Generator::convolved, 9, 0},  {&Generator::attended, 5, 0},
    }};
    constexpr int kHeaviest = 14;
    while (true) {
      const Choice choice = random_.pick(kChoices);
      if (x.rank() >= choice.least_rank && random_.below(kHeaviest) < choice.weight) {
        return (this->*choice.recipe)(x);
      }
    }
  }

  Primitive primitive_between(Primitive first, Primitive last) {
    return static_cast<Primitive>(random_.between(static_cast<int>(first), static_cast<int>(last)));
  }

  // Mostly one that x's dtype admits as it is.
  Primitive primitive_for(Value x, Primitive first, Primitive last) {
    const Primitive primitive = primitive_between(first, last);
    return admits(facts(primitive).domain, x.dtype()) ? primitive : primitive_between(first, last);
  }

  Primitive combiner() {
    return random_.pick({Primitive::Add, Primitive::Add, Primitive::Add, Primitive::Maximum,
                         Primitive::Minimum, Primitive::Multiply});
  }

  // Long products of these neither vanish nor overflow.
  Value fit_for(Primitive combiner, Value x) {
    x = within(facts(combiner).domain, x);
    if (combiner != Primitive::Multiply) return x;
    return is_float(x.dtype()) ? minimum(maximum(x, -2), 2) * (1.0 / 64) + 1 : x | 1;
  }

  Axes some_axes(Value x) {
    Axes axes = random_.percent(35) ? Axes{x.rank() - 1} : random_.permutation(x.rank());
    axes.resize(random_.percent(50) ? 1 : random_.between(1, std::ssize(axes)));
    return axes;
  }

  Value unary(Value x) {
    const Primitive primitive = primitive_for(x, Primitive::Negate, Primitive::Erfc);
    x = within(facts(primitive).domain, x);
    const bool needs_positive = primitive == Primitive::Sqrt || primitive == Primitive::Log ||
                                primitive == Primitive::Log1p;
    return elementwise(primitive, {needs_positive && random_.percent(90) ? abs(x) + 0.5 : x});
  }

  Value binary(Value x) {
    const Primitive primitive =
        random_.percent(50)
            ? random_.pick({Primitive::Add, Primitive::Multiply, Primitive::Maximum})
            : primitive_for(x, Primitive::Add, Primitive::LessEqual);
    x = within(facts(primitive).domain, x);
    Value y = random_.percent(20)
                  ? constant(graph_, {x.dtype(), {}}, random_.pick({0.0, 1.0, 2.0, -1.5}))
                  : values_.operand({x.dtype(), x.shape()});
    if (random_.percent(30)) std::swap(x, y);
    if (primitive == Primitive::Divide || primitive == Primitive::Remainder) {
      y = is_float(y.dtype()) ? abs(y) + 0.25 : y | 1;
    }
    if (primitive == Primitive::Power) x = abs(x) + 0.5;
    if (facts(primitive).domain == Domain::Integer) y = fmod(y, 10);
    return elementwise(primitive, {x, y});
  }

  Value ternary(Value x) {
    if (random_.percent(35)) {
      x = within(Domain::Numeric, x);
      const Value y = values_.operand({x.dtype(), x.shape()});
      return multiply_add(x, y, values_.operand({x.dtype(), x.shape()}));
    }
    const Value condition = values_.operand({DType::Bool, x.shape()});
    return where(condition, x, values_.operand({x.dtype(), x.shape()}));
  }

  Value converted(Value x) {
    const auto dtype = static_cast<DType>(random_.below(static_cast<int>(DType::Float64) + 1));
    const bool same_width = byte_size(dtype) == byte_size(x.dtype());
    if (same_width && !is_float(dtype) && random_.percent(50)) return bitcast(x, dtype);
    if (x.rank() == 0 || random_.percent(85)) return cast(x, dtype);
    x = within(Domain::Numeric, x);
    return x + cast(size_value(graph_, x.size(0)), x.dtype());
  }

  // Joins some neighbours and splits some sizes, so that the old and new axes need not line up.
  Value reshaped(Value x) {
    Shape joined;
    for (const Size& size : x.shape()) {
      if (!joined.empty() && random_.percent(45)) {
        joined.back() = joined.back() * size;
      } else {
        joined.push_back(size);
      }
    }
    Shape shape;
    for (const Size& size : joined) {
      const std::int64_t factor = random_.pick({1, 2, 2, 3, 4, 4, 5, 8});
      if (size.known_divisor() % factor != 0 || (factor == 1 && random_.percent(50))) {
        if (size != 1) shape.push_back(size);
        continue;
      }
      shape.insert(shape.end(), {size / factor, factor});
      if (random_.percent(50)) std::swap(shape.back(), shape[shape.size() - 2]);
    }
    return reshape(x, shape);
  }

  Value permuted(Value x) { return permute(x, random_.permutation(x.rank())); }

  Value stretched(Value x) {
    Shape shape = x.shape();
    const auto place = shape.insert(shape.begin() + random_.below(x.rank() + 1), 1);
    x = reshape(x, shape);
    *place = values_.size(9);
    return broadcast(x, shape);
  }

  struct Region {
    Shape starts;
    Shape steps;
    Shape shape;
  };

  Region region_of(Value x) {
    Region region{Shape(x.rank(), 0), Shape(x.rank(), 1), x.shape()};
    for (const int axis : some_axes(x)) {
      const Size size = x.size(axis);
      const std::int64_t room = values_.least(size);
      const std::int64_t step = random_.pick({1, 1, 1, 2, 3});
      Size start = random_.between(0, room / 2);
      Size end = size - random_.between(0, room / 3);
      if (random_.percent(15)) {
        start = size / 2;
        end = size;
      }
      const bool single = values_.least(end - start) > 0 && random_.percent(12);
      region.starts[axis] = start;
      region.steps[axis] = step;
      region.shape[axis] = single ? 1 : ceil_divide(end - start, step);
    }
    return region;
  }

  Value sliced(Value x) {
    auto [starts, steps, shape] = region_of(x);
    if (random_.percent(25)) {
      const int axis = random_.below(x.rank());
      starts[axis] = starts[axis] + steps[axis] * (shape[axis] - 1);
      steps[axis] = -steps[axis];
    }
    return slice(x, starts, steps, shape);
  }

  // Half of these become a pooling.
  Value windowed(Value x) {
    const int axis = random_.below(x.rank());
    const std::int64_t length = random_.between(1, 4);
    const std::int64_t step = random_.between(1, 3);
    const std::int64_t dilation = random_.pick({1, 1, 2});
    const Size spare = x.size(axis) - (dilation * (length - 1)) - 1;
    if (values_.least(spare) < 0) return padded(x);
    const Value windows = window(x, axis, spare / step + 1, length, step, dilation);
    if (random_.percent(50)) return windows;
    const Primitive how = combiner();
    return reduce(fit_for(how, windows), how, {x.rank()});
  }

  Value padded(Value x) {
    Shape before(x.rank(), 0);
    Shape after(x.rank(), 0);
    for (const int axis : some_axes(x)) {
      before[axis] = random_.percent(85) ? random_.between(0, 3) : values_.size(20);
      after[axis] = random_.between(0, 3);
    }
    return pad(x, before, after, random_.pick({0.0, 0.0, 1.0, -3.0}));
  }

  Value inserted(Value x) {
    const auto [starts, steps, shape] = region_of(x);
    Value part = slice(x, starts, steps, shape);
    if (random_.percent(70)) {
      part = values_.operand({x.dtype(), shape});
    } else if (admits(Domain::Numeric, x.dtype())) {
      // From the same place, or from one that overlaps it.
      part = (random_.percent(50) ? part : slice(x, Shape(x.rank(), 0), steps, shape)) + 1;
    }
    return insert(x, part, starts, steps);
  }

  Value concatenated(Value x) {
    const int axis = random_.below(x.rank());
    std::vector<Value> pieces = {x};
    if (const Size half = x.size(axis) / 2; half.known_divisor() % 8 == 0 && random_.percent(60)) {
      pieces = {narrow(x, axis, half, half), narrow(x, axis, 0, half)};
      if (admits(Domain::Numeric, x.dtype())) pieces[0] = -pieces[0];
      return concatenate(pieces, axis);
    }
    for (int more = random_.pick({1, 1, 1, 2, 3, 9}); more > 0; --more) {
      Shape shape = x.shape();
      if (random_.percent(60)) shape[axis] = values_.size(values_.most(shape[axis]) / more + 1);
      const Value piece = values_.operand({x.dtype(), shape});
      pieces.insert(pieces.begin() + random_.below(std::ssize(pieces) + 1), piece);
    }
    return concatenate(pieces, axis);
  }

  // Some axes of x are looked up, and the others carried over. Sets the shape of the indices.
  std::vector<Value> indices_into(Value x, Shape& shape) {
    shape = x.shape();
    Axes chosen = some_axes(x);
    std::erase_if(chosen, [&](int axis) { return values_.least(x.size(axis)) == 0; });
    for (const int axis : chosen) shape[axis] = values_.size(values_.most(shape[axis]) + 2);
    std::vector<Value> indices;
    for (int axis = 0; axis < x.rank(); ++axis) {
      indices.push_back(std::ranges::count(chosen, axis) > 0
                            ? broadcast(values_.indices(shape, x.size(axis)), shape)
                            : coordinates(graph_, shape, axis));
    }
    return indices;
  }

  Value gathered(Value x) {
    Shape shape;
    return gather(x, indices_into(x, shape));
  }

  Value scattered(Value x) {
    Shape shape;
    const std::vector<Value> indices = indices_into(x, shape);
    if (random_.percent(40)) return scatter(x, values_.operand({x.dtype(), shape}), indices);
    const Primitive how = combiner();
    x = within(facts(how).domain, x);
    return scatter(x, fit_for(how, values_.operand({x.dtype(), shape})), indices, how);
  }

  Value reduced(Value x) {
    const Primitive how = combiner();
    x = fit_for(how, x);
    const Value total = reduce(x, how, some_axes(x));
    if (x.dtype() == DType::Bool || random_.percent(65)) return total;
    values_.earlier.push_back(total);
    return x - total;
  }

  Value scanned(Value x) {
    const int axis = random_.below(x.rank());
    if (random_.percent(55)) {
      const Primitive how = combiner();
      return scan(fit_for(how, x), how, axis);
    }
    // The order of keys that were rounded is open.
    if (is_float(x.dtype())) x = values_.input({x.dtype(), x.shape()});
    const Size count =
        random_.percent(50) ? x.size(axis) : random_.between(0, values_.least(x.size(axis)));
    x = within(Domain::Arithmetic, x);
    return argsort(x, axis, random_.percent(50), count);
  }

  Value normalized(Value x) {
    x = within(Domain::Float, x);
    const Axes axes = some_axes(x);
    if (random_.percent(50)) return normalize(x, axes, random_.pick({1e-5, 0.1}));
    return random_.percent(70) ? softmax(x, axes[0]) : log_softmax(x, axes[0]);
  }

  // A new value, if x has too few axes or too many.
  Value with_rank(Value x, int low, int high, Domain domain) {
    if (x.rank() >= low && x.rank() <= high && random_.percent(85)) return within(domain, x);
    const DType dtype = values_.dtype(domain);
    const auto rank = static_cast<int>(random_.between(low, high));
    return values_.input({dtype, values_.shape(rank, values_.budget())});
  }

  // The longest new axis that a product with `terms` terms for each of `rows` rows can afford.
  std::int64_t affordable(const Size& rows, const Size& terms) const {
    const std::int64_t row_count = std::max<std::int64_t>(values_.most(rows), 1);
    const std::int64_t term_count = std::max<std::int64_t>(values_.most(terms), 1);
    return std::min({2 * values_.budget() / row_count, 4 * values_.budget() / term_count,
                     kProductWork * values_.budget() / (row_count * term_count),
                     std::int64_t{300}}) +
           1;
  }

  // What follows a product in a model: a bias, a residual, an activation.
  Value with_epilogue(Value x, int channel_axis) {
    if (random_.percent(50)) return x;
    if (random_.percent(15)) values_.earlier.push_back(x);
    Shape line(x.rank(), 1);
    line[channel_axis] = x.size(channel_axis);
    if (random_.percent(30)) x = x * values_.input({x.dtype(), line}, {}, 90);
    if (random_.percent(80)) x = x + values_.input({x.dtype(), line}, {}, 90);
    if (random_.percent(30)) x = x + values_.operand({x.dtype(), x.shape()});
    return random_.percent(50) ? maximum(x, 0) : x;
  }

  // [batch..., rows, columns], maybe stored the other way round, maybe shared by the batch.
  Value matrices(DType dtype, Shape shape, int percent_shared) {
    const int last = static_cast<int>(shape.size()) - 1;
    for (int axis = 0; axis < last - 1; ++axis) {
      if (random_.percent(percent_shared)) shape[axis] = 1;
    }
    if (random_.percent(50)) return values_.operand({dtype, shape}, 80);
    std::swap(shape[last - 1], shape[last]);
    return transpose(values_.operand({dtype, shape}, 80), last - 1, last);
  }

  Value multiplied(Value x) {
    x = with_rank(x, 2, 4, Domain::Numeric);
    const int last = x.rank() - 1;
    const bool on_left = random_.percent(75);
    const int inner = on_left ? last : last - 1;
    Shape rows = x.shape();
    rows[inner] = 1;
    Shape shape = x.shape();
    shape[on_left ? last - 1 : last] = x.size(inner);
    shape[inner] = values_.size(affordable(product(rows), x.size(inner)));
    const Value other = matrices(x.dtype(), shape, 60);
    const Value result = with_epilogue(on_left ? matmul(x, other) : matmul(other, x), last);
    if (!on_left || random_.percent(80)) return result;
    // Projections of one value, as for queries, keys and values.
    values_.earlier.push_back(result);
    return with_epilogue(matmul(x, matrices(x.dtype(), shape, 100)), last);
  }

  Value convolved(Value x) {
    x = with_rank(x, 3, random_.pick({4, 4, 4, 5}), Domain::Numeric);
    if (!x.size(1).is_constant() || x.size(1) == 0 || random_.percent(40)) {
      Shape shape = {values_.size(2), values_.count(random_.pick({4, 20, 70}))};
      const std::int64_t pixels = values_.budget() / shape[1].constant() + 4;
      for (const Size& size : values_.shape(random_.pick({1, 2, 2, 2, 3}), pixels))
        shape.push_back(size);
      x = values_.input({x.dtype(), shape});
    }
    const std::int64_t channels = x.size(1).constant();
    ConvolutionSteps steps;
    steps.groups = random_.pick<std::int64_t>({1, 1, 1, 1, channels, channels, 2, 3, 4});
    if (channels % steps.groups != 0) steps.groups = 1;
    Shape filter = {1, channels / steps.groups};
    Size pixels = x.size(0);
    const std::int64_t usual_taps = random_.pick({1, 3, 3, 0, 0});
    const bool plain = random_.percent(40);
    for (int axis = 2; axis < x.rank(); ++axis) {
      const std::int64_t taps = usual_taps > 0 ? usual_taps : random_.between(1, 9 - x.rank());
      const std::int64_t dilation = plain ? 1 : random_.pick({1, 1, 2, 3});
      const std::int64_t before = plain ? taps / 2 : random_.between(0, taps);
      const std::int64_t after = random_.percent(80) ? before : random_.between(0, 2);
      const std::int64_t needed =
          (dilation * (taps - 1)) + 1 - before - values_.least(x.size(axis));
      steps.strides.emplace_back(plain ? 1 : random_.pick({1, 2, 2, 3}));
      steps.dilations.emplace_back(dilation);
      steps.padding_before.emplace_back(before);
      steps.padding_after.emplace_back(std::max(after, needed));
      filter.emplace_back(taps);
      pixels = pixels * ((x.size(axis) + before + 1) / steps.strides.back());
    }
    const std::int64_t most = affordable(pixels, product(filter)) / steps.groups;
    const bool depthwise = steps.groups == channels && channels > 1 && random_.percent(75);
    filter[0] = steps.groups * (depthwise ? 1 : values_.count(most));
    return with_epilogue(convolution(x, values_.operand({x.dtype(), filter}, 80), steps), 1);
  }

  Value attended(Value x) {
    const Value query = with_rank(x, 2, random_.pick({4, 4, 5}), Domain::Float);
    const int last = query.rank() - 1;
    Shape scores = query.shape();
    scores[last] = 1;
    const std::int64_t most = affordable(product(scores), query.size(last) * 2);
    const bool square = values_.most(scores[last - 1]) <= most && random_.percent(40);
    const Size keys = square ? scores[last - 1] : values_.size(most);
    Shape shape = query.shape();
    shape[last - 1] = keys;
    const Value key = matrices(query.dtype(), shape, 20);
    if (random_.percent(40)) shape[last] = values_.size(affordable(product(scores), keys));
    const Value value = matrices(query.dtype(), shape, 20);
    scores[last] = keys;
    std::optional<Value> bias;
    if (random_.percent(55)) {
      bias = values_.input({query.dtype(), values_.thinned(scores, 35)}, Fill{});
      if (random_.percent(50)) {
        bias = where(*bias > random_.pick({-1.0, 1.5}), *bias, lowest(query.dtype()));
      }
    }
    const double scale = random_.pick({1.0, 0.125, 0.3, -0.5});
    if (random_.percent(80)) return attention(query, key, value, bias, scale, random_.percent(40));
    // Written out, as many models have it.
    const Value scaled = matmul(query, transpose(key, last - 1, last)) * scale;
    return matmul(softmax(bias ? scaled + *bias : scaled, last), value);
  }

  // The old contents stay in use, before the update and after it.
  void add_update() {
    std::vector<Value>& earlier = values_.earlier;
    const Value like = random_.pick(earlier);
    const Type type = like.node().type;
    const int position = static_cast<int>(graph_.inputs.size());
    const Value target = example_.input(type, {values_.layout(type.shape)});
    Value next = like;
    earlier.push_back(target);
    for (int tries = random_.below(8); tries > 0; --tries) {
      const Value changed = type.rank() > 0 && random_.percent(40)
                                ? (random_.percent(60) ? inserted(target) : scattered(target))
                                : step(target);
      if (changed.shape() == type.shape) next = cast(changed, type.dtype);
    }
    graph_.updates.push_back({position, next.id});
    for (const Value value : {target, next}) {
      if (random_.percent(50)) earlier.push_back(step(value));
    }
  }

  // In the first call only, so that the others show that the program still works.
  void add_fault() {
    const Shape shape = values_.shape(random_.pick({1, 2}), values_.budget());
    const Value numbers = example_.input({DType::Int64, shape}, {.fill = Fill{1, 4}});
    const Value table = example_.floats({5});
    const int kind = random_.below(4);
    Array& first = example_.calls[0].inputs[graph_.inputs.size() - 2];
    if (first.count() > 0) {
      const std::int64_t bad =
          kind < 2 ? random_.pick<std::int64_t>({-1, 5, 1LL << 32, -(1LL << 50)}) : 0;
      first.set(random_.percent(30) ? first.count() - 1 : random_.below(first.count()), bad);
    }
    Value faulty;
    if (kind == 0) {
      faulty = gather(table, {numbers});
    } else if (kind == 1) {
      faulty = scatter(table, cast(numbers, DType::Float32), {numbers}, Primitive::Add);
    } else if (kind == 2) {
      faulty = 100 / cast(numbers, values_.dtype(Domain::Integer));
    } else {
      faulty = check(numbers, numbers > 0, ErrorKind::Runtime, "a number is not positive");
    }
    if (random_.percent(40)) {
      graph_.checks.push_back(faulty.id);
    } else {
      output(random_.percent(50) ? faulty : sum(faulty, {0}));
    }
  }

  Example& example_;
  Graph& graph_;
  Random random_;
  RandomValues values_;
};

}  // namespace

Example random_example(std::uint64_t seed) {
  Example example(1, seed);
  Generator(example).generate();
  return example;
}

}  // namespace firesteel::harness
