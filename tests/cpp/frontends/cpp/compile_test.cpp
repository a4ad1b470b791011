#include <future>

#include "frontends/cpp/expect.h"

namespace firesteel {
namespace {

// What holds for both ways to compile.
class EitherWay : public testing::TestWithParam<bool> {
 protected:
  static CompileOptions options(CompileOptions given = {}) {
    given.fullgraph = GetParam();
    return given;
  }
};
INSTANTIATE_TEST_SUITE_P(Fullgraph, EitherWay, testing::Bool());

struct Pair {
  Tensor weight;
  double scale;
  auto fields() { return std::tie(weight, scale); }
};

TEST_P(EitherWay, TakesAndGivesContainers) {
  const auto f = compile(
      [](const std::map<std::string, Pair>& layers, const std::optional<Tensor>& x,
         const char* name) {
        const Pair& layer = layers.at(name);
        return std::tuple(std::vector{layer.weight * layer.scale, x.value_or(layer.weight) + 1},
                          layer.weight.size(0), std::string(name));
      },
      options());
  const std::map<std::string, Pair> layers = {{"a", {counting({2}), 2}}, {"b", {counting({3}), 3}}};
  const auto [first, length, name] = f(layers, std::optional(tensor(5.0)), "a");
  EXPECT_TRUE(holds(first[0], {2, 4}) && holds(first[1], {6}));
  EXPECT_EQ(length, 2);
  EXPECT_EQ(name, "a");
  const auto second = std::get<0>(f(layers, std::optional<Tensor>(), "b"));
  EXPECT_TRUE(holds(second[0], {3, 6, 9}) && holds(second[1], {2, 3, 4}));
}

TEST_P(EitherWay, DtypeRankAndStridesPickTheVersion) {
  const auto f = compile([](const Tensor& x) { return x.cumsum(0); }, options());
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(holds(f(counting({2, 2})), {1, 2, 4, 6}));
    EXPECT_TRUE(holds(f(counting({2, 2}).t()), {1, 3, 3, 7}));
    EXPECT_TRUE(holds(f(counting({4})), {1, 3, 6, 10}));
    EXPECT_TRUE(agree(f(tensor({1, 2, 3, 4})), tensor({1, 3, 6, 10})));
  }
  EXPECT_THAT(
      f.statistics().recompiles,
      ElementsAre(HasSubstr("strides [1, 2]"), HasSubstr("is float32[4], and was float32[2, 2]"),
                  HasSubstr("argument 0 is int64[4], and was float32[4]")));
}

TEST_P(EitherWay, ASizeBecomesSymbolicAtItsFirstRecompile) {
  const auto f = compile(
      [](const Tensor& x) {
        const SymInt rows = x.size(0);
        return x.view({rows * 2, 3}).sum(1).view({rows, 2}) / rows + arange(rows).unsqueeze(1);
      },
      options());
  for (const int rows : {4, 5, 2, 3, 6, 17, 4}) {
    std::vector<double> expected;
    for (int i = 0; i < 2 * rows; ++i) expected.push_back(((9.0 * i + 6) / rows) + (i >> 1));
    EXPECT_TRUE(holds(f(counting({rows, 6})), expected));
  }
  EXPECT_EQ(f.statistics().compiles, 2);
  // These broadcast, so they are never symbols.
  EXPECT_TRUE(holds(f(counting({1, 6})), {6, 15}));
  EXPECT_EQ(f.statistics().compiles, 3);
}

TEST_P(EitherWay, NoSizeIsSymbolicBeforeItChanges) {
  const auto f =
      compile([](const Tensor& a, const Tensor& b) { return a.sum() + b.sum(); }, options());
  EXPECT_EQ(f(counting({2, 3, 4}), counting({5, 6})).item<int>(), 300 + 465);
  EXPECT_EQ(f(counting({2, 3, 4}), counting({7, 6})).item<int>(), 300 + 903);
  EXPECT_EQ(f.statistics().compiles, 2);
}

TEST_P(EitherWay, MaxAutotuneGivesTheSameAnswers) {
  const auto body = [](const Tensor& x) { return relu(matmul(x, x.t()) - 40).sum(1); };
  const auto f = compile(body, options({.mode = "max-autotune"}));
  for (const int rows : {20, 30, 7}) {
    EXPECT_TRUE(agree(f(counting({rows, 3})), body(counting({rows, 3})))) << rows;
  }
}

TEST_P(EitherWay, DynamicSaysWhenSizesAreSymbols) {
  for (const bool dynamic : {false, true}) {
    const auto f = compile([](const Tensor& x) { return x.sum(); }, options({.dynamic = dynamic}));
    for (const int n : {2, 3, 4}) EXPECT_EQ(f(counting({n})).item<int>(), n * (n + 1) / 2);
    EXPECT_EQ(f.statistics().compiles, dynamic ? 1 : 3);
  }
}

TEST_P(EitherWay, SymbolicCodeStillRefusesWrongShapes) {
  const int line = __LINE__ + 1;
  const auto add = [](const Tensor& a, const Tensor& b) { return a.view({-1, 2}) + b; };
  const auto f = compile(add, options({.dynamic = true}));
  EXPECT_TRUE(holds(f(counting({6}), counting({3, 2})), {2, 4, 6, 8, 10, 12}));
  EXPECT_THAT(error_of([&] { f(counting({8}), counting({3, 2})); }),
              AllOf(HasSubstr(place(line)), HasSubstr("(float32[4, 2], float32[3, 2])")));
  EXPECT_THAT(error_of([&] { f(counting({7}), counting({3, 2})); }), HasSubstr("float32[7]"));
  // One row broadcasts, which the first version cannot do.
  EXPECT_TRUE(holds(f(counting({2}), counting({3, 2})), {2, 4, 4, 6, 6, 8}));
}

TEST_P(EitherWay, WhatASizeDecidesIsNotCarriedOver) {
  const auto body = [](const Tensor& x) {
    Tensor total = x.size(0) > 4 ? x[4] : -x[0];
    for (const Tensor& piece : x.split(3)) total = total * 2 + piece.sum();
    return total + x.slice(0, 1).squeeze().dim();
  };
  const auto f = compile(body, options({.dynamic = true}));
  for (const int n : {3, 2, 4, 5, 6, 8, 7, 3})
    EXPECT_TRUE(agree(f(counting({n})), body(counting({n})))) << n;
}

TEST_P(EitherWay, AReshapeIsAViewOrACopyAsTheSizesHaveIt) {
  const auto body = [](const Tensor& x) {
    const Tensor y = x.slice(0, 1) * 1;
    y.t().reshape({-1}).add_(1);
    return y;
  };
  const auto f = compile(body, options({.dynamic = true}));
  for (const int n : {4, 2, 5, 2}) {
    EXPECT_EQ(f(counting({n, 3}))[0][0].item(), n == 2 ? 5 : 4) << n;
  }
}

TEST_P(EitherWay, WritesAndViewsReachTheCaller) {
  const auto f = compile(
      [](const Tensor& x) {
        x[0] += 10;
        const Tensor y = x * 2;
        return std::array{x.t(), y, y[1]};
      },
      options());
  for (const int columns : {2, 3, 4}) {
    const Tensor x = counting({2, columns});
    const auto [transposed, doubled, row] = f(x);
    EXPECT_EQ(x[0][1].item(), 12);
    EXPECT_TRUE(agree(transposed, x.t()));
    EXPECT_EQ(transposed.data_ptr(), x.data());
    EXPECT_EQ(row.data<float>(), doubled.data<float>() + columns);
  }
}

TEST_P(EitherWay, AssignsToArgumentsThatItTakesByReference) {
  const auto f = compile(
      [](std::vector<Tensor>& state, const Tensor& x) {
        std::swap(state[0], state[1]);
        state[1] = state[1] + state[0] * x;
      },
      options());
  std::vector<Tensor> state = {tensor(1.0), tensor(1.0)};
  for (int i = 0; i < 5; ++i) f(state, tensor(1.0));
  EXPECT_TRUE(holds(state[0], {8}) && holds(state[1], {13}));
  EXPECT_EQ(f.statistics().compiles, 1);
}

TEST_P(EitherWay, TensorsThatTheBodyMakesAreFreshInEachCall) {
  const auto f = compile(
      [](const Tensor& x) {
        std::vector<float> local = {1, 2};
        const Tensor y = x * Tensor::view(local.data(), DType::Float32, {2});
        local = {0, 0};
        return tensor({10.0, 20.0}).add_(y);
      },
      options());
  const Tensor first = f(counting({2}));
  EXPECT_TRUE(holds(f(ones({2})), {11, 22}));
  EXPECT_TRUE(holds(first, {11, 24}));
}

TEST_P(EitherWay, CapturedTensorsAreLiveUnlessFrozen) {
  const Tensor x = counting({5, 3});
  for (const bool freeze : {false, true}) {
    const Tensor weight = counting({4, 3});
    const Tensor before = linear(x, weight.sqrt());
    const auto f = compile([&](const Tensor& y) { return linear(y, weight.sqrt()); },
                           options({.freeze = freeze}));
    EXPECT_TRUE(agree(f(x), before));
    weight.mul_(4);
    EXPECT_TRUE(agree(f(x * 3), before * (freeze ? 3 : 6)));
  }
}

TEST_P(EitherWay, DrawsNewRandomNumbersInEachCall) {
  const auto f = compile([] { return std::pair(rand({8}), rand({8})); }, options());
  manual_seed(1);
  const auto [first, second] = f();
  EXPECT_FALSE(equal(first, second) || equal(first, f().first));
  manual_seed(1);
  EXPECT_TRUE(equal(first, f().first));
}

TEST_P(EitherWay, AFaultNamesItsLineAndTheFunctionStillWorks) {
  const int line = __LINE__ + 1;
  const auto f = compile([](const Tensor& at) { return counting({3})[at]; }, options());
  EXPECT_THAT(error_of([&] { f(tensor({3})); }),
              AllOf(HasSubstr(place(line)), HasSubstr("out of range")));
  EXPECT_TRUE(holds(f(tensor({2})), {3}));
}

TEST_P(EitherWay, ACompiledFunctionBecomesPartOfItsCaller) {
  const auto inner = compile([](const Tensor& x) { return x + 1; }, options());
  const auto outer = compile([&](const Tensor& x) { return inner(inner(x) * 2); }, options());
  EXPECT_TRUE(holds(outer(counting({2})), {5, 7}));
  EXPECT_EQ(inner.statistics().compiles, 0);
  EXPECT_EQ(outer.statistics().compiles, 1);
}

TEST_P(EitherWay, ServesSeveralThreadsAtOnce) {
  const Tensor weight = counting({3});
  const auto f = compile(grad([&](const Tensor& x) { return (x * x * weight.sqrt()).sum(); }),
                         options({.dynamic = true, .freeze = true}));
  std::vector<std::future<bool>> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.push_back(std::async(std::launch::async, [&, thread] {
      bool is_right = true;
      for (int call = 0; call < 50; ++call) {
        const Tensor x = full({4 + ((thread + call) % 7), 3}, 1.0 + thread);
        is_right = is_right && agree(f(x), x * 2 * weight.sqrt());
      }
      return is_right;
    }));
  }
  for (std::future<bool>& thread : threads) EXPECT_TRUE(thread.get());
  EXPECT_EQ(f.statistics().compiles, 1);
}

TEST_P(EitherWay, QuantizesCapturedWeights) {
  const Tensor weight = sin(counting({256, 256})) / 16;
  const Tensor x = cos(counting({2, 256}) * 3.3);
  const auto f =
      compile([&](const Tensor& y) { return linear(y, weight); }, options({.quantize = "int8"}));
  EXPECT_TRUE(agree(f(x), linear(x, weight), 0.02));
  EXPECT_FALSE(agree(f(x), linear(x, weight)));
  EXPECT_EQ(f.statistics().quantized_products, 1);
}

TEST(Compile, RefusesUnknownOptions) {
  const auto same = [](const Tensor& x) { return x; };
  EXPECT_THAT(error_of([&] { compile(same, {.mode = "fast"}); }), HasSubstr("max-autotune"));
  EXPECT_THAT(error_of([&] { compile(same, {.quantize = "int3"}); }), HasSubstr("int8"));
  EXPECT_THROW(compile(same, {.recompile_limit = 0}), Error);
}

TEST(Default, AChangedCaptureIsNeverStale) {
  Tensor weight;
  double scale = 0;
  int start = 0;
  const auto f = compile([&](const Tensor& x) { return x.narrow(0, start, 2) * weight * scale; });
  for (start = 2; start < 12; ++start) {
    weight = tensor({1.0, -1.0 * start});
    scale = start + 0.5;
    EXPECT_TRUE(holds(f(counting({20})), {(start + 1) * scale, -(start + 2) * start * scale}));
  }
  EXPECT_EQ(f.statistics().compiles, 2);
}

TEST(Default, PacksAFrozenWeightAgainWhenItIsReplaced) {
  Tensor weight;
  const auto f = compile([&](const Tensor& x) { return x * weight.sqrt(); }, {.freeze = true});
  for (const double root : {2, 3, 4}) {
    weight = Tensor();  // The next one may get its address.
    weight = tensor({root * root});
    EXPECT_TRUE(holds(f(counting({2})), {root, 2 * root}));
  }
}

TEST(Default, PlainIntegersFromShapeBecomeSymbolsToo) {
  const auto f = compile([](const Tensor& x) {
    const std::int64_t rows = x.shape()[0];
    return x.reshape({rows * 3, 2}).sum(1).reshape({rows, 3}).select(0, rows - 1);
  });
  for (const int rows : {4, 5, 7, 9}) {
    const double last = 12.0 * rows - 1;
    EXPECT_TRUE(holds(f(counting({rows, 6})), {last - 8, last - 4, last}));
  }
  EXPECT_EQ(f.statistics().compiles, 2);
}

TEST(Default, ABranchOnDataIsAGraphBreakWithBothSidesCompiled) {
  const int line = __LINE__ + 3;
  const auto f = compile([](const Tensor& x) {
    const Tensor y = x * 2;
    if (y.sum() > 0) return y + 1;
    return y.abs();
  });
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(holds(f(tensor({1.0, 2.0})), {3, 5}));
    EXPECT_TRUE(holds(f(tensor({1.0, -2.0})), {2, 4}));
  }
  EXPECT_EQ(f.statistics().compiles, 3);
  EXPECT_THAT(f.statistics().graph_breaks, ElementsAre(HasSubstr(place(line))));
  EXPECT_THAT(f.statistics().recompiles, ElementsAre(HasSubstr("another path")));
}

TEST(Default, ALoopOnDataReusesItsGraph) {
  const auto f = compile([](Tensor x) {
    int halvings = 0;
    while (x.max().item() > 1) x = x / 2 + 0.0 * ++halvings;
    return std::pair(x, halvings);
  });
  const auto [x, halvings] = f(tensor({4096.0, 1024.0}));
  EXPECT_TRUE(holds(x, {1, 0.25}));
  EXPECT_EQ(halvings, 12);
  EXPECT_EQ(f.statistics().compiles, 2);
}

TEST(Default, ViewsAndWritesHoldAcrossBreaks) {
  const Tensor counter = zeros({});
  const auto f = compile([&](const Tensor& x) {
    const Tensor y = x + 1;
    const Tensor column = y.select(1, 0);
    counter += 1;
    const float calls = *counter.data<float>();
    column.fill_(calls);
    y.data<float>()[1] = -1;
    return y * 2;
  });
  EXPECT_TRUE(holds(f(counting({2, 2})), {2, -2, 2, 10}));
  EXPECT_TRUE(holds(f(counting({2, 2})), {4, -2, 4, 10}));
}

TEST(Default, ArgumentsMayShareMemory) {
  const auto f = compile([](const Tensor& a, const Tensor& b) {
    const Tensor before = b + 0;
    a.mul_(10);
    return before + b;
  });
  const Tensor x = counting({3});
  EXPECT_TRUE(holds(f(x.slice(0, 0, 2), x.slice(0, 1)), {22, 6}));
  EXPECT_TRUE(holds(f(x, x), {110, 220, 33}));
}

TEST(Default, WritesBeforeAnExceptionStay) {
  const Tensor x = counting({2});
  const auto f = compile([](const Tensor& y) { return y.add_(1).view({3}); });
  EXPECT_THROW(f(x), Error);
  EXPECT_TRUE(holds(x, {2, 3}));
}

TEST(Default, KeepsNoMoreVersionsThanItsLimit) {
  const auto f =
      compile([](const Tensor& x) { return x.sum(); }, {.dynamic = false, .recompile_limit = 2});
  for (const int n : {2, 3, 2, 4, 2, 3}) EXPECT_EQ(f(counting({n})).item<int>(), n * (n + 1) / 2);
  EXPECT_EQ(f.statistics().compiles, 4);
  EXPECT_EQ(f.statistics().versions, 2);
}

TEST(Fullgraph, TracesOnceForEachNumberUpToItsLimit) {
  int traces = 0;
  const auto f = compile(
      [&](const Tensor& x, double scale) {
        ++traces;
        return x * scale;
      },
      {.fullgraph = true, .recompile_limit = 2});
  for (const double scale : {0.5, 2.0, 0.5, 2.0})
    EXPECT_TRUE(holds(f(counting({1}), scale), {scale}));
  EXPECT_EQ(traces, 2);
  EXPECT_THAT(f.statistics().recompiles, ElementsAre("argument 1 has the number 2, and had 0.5"));
  EXPECT_THAT(error_of([&] { f(counting({1}), 3.0); }),
              AllOf(HasSubstr("recompile_limit"), HasSubstr("the number 3")));
  EXPECT_TRUE(holds(f(counting({1}), 2.0), {2}));
}

TEST(Fullgraph, ASymIntThatChangesBecomesASymbol) {
  const auto f = compile(
      [](const Tensor& x, SymInt& at) {
        ++at;
        return x[at - 1] * ((1 - at) / 2);
      },
      {.fullgraph = true});
  SymInt at = 2;
  for (int i = 2; i < 10; ++i) EXPECT_EQ(f(counting({10}), at).item<int>(), (i + 1) * (-i / 2));
  EXPECT_EQ(f.statistics().compiles, 2);
  EXPECT_THAT(error_of([&] { f(counting({10}), at); }), HasSubstr("index 10 is out of range"));
}

TEST(Fullgraph, ASizeThatTheBodyConvertsIsGuarded) {
  const auto f = compile(
      [](const Tensor& x) { return x.sum() / std::sqrt(static_cast<double>(x.shape()[0])); },
      {.dynamic = true, .fullgraph = true});
  EXPECT_TRUE(holds(f(ones({4})), {2}));
  EXPECT_TRUE(holds(f(ones({9})), {3}));
  EXPECT_THAT(f.statistics().recompiles,
              ElementsAre(HasSubstr("s0 == 4, as the body read shape()")));
}

TEST(Fullgraph, ReadingAValueIsAnErrorWithItsLine) {
  const Tensor x = counting({1});
  const auto error = [&](const std::function<void(const Tensor&)>& body) {
    return error_of([&] { compile(body, {.fullgraph = true})(x); });
  };
  const auto at = [](int line) { return AllOf(HasSubstr(place(line)), HasSubstr("fullgraph")); };
  EXPECT_THAT(error([](const Tensor& y) { y.item(); }), at(__LINE__));
  EXPECT_THAT(error([](const Tensor& y) { EXPECT_TRUE(y > 0); }), at(__LINE__));
  EXPECT_THAT(error([](const Tensor& y) { (y + 1).data(); }), at(__LINE__));
  EXPECT_THAT(error([&](const Tensor& /*y*/) { x.item(); }), at(__LINE__));
  EXPECT_THAT(error([&](const Tensor& /*y*/) { x.data(); }), HasSubstr("captured"));
}

TEST(Fullgraph, RefusesWhatItCannotRepeat) {
  Tensor outside;
  compile([&](const Tensor& x) { outside = x + 1; }, {.fullgraph = true})(counting({1}));
  EXPECT_THAT(error_of([&] { outside.item(); }), HasSubstr("has no value"));

  const Tensor x = counting({2});
  const auto add = compile([](const Tensor& a, const Tensor& b) { a += b; }, {.fullgraph = true});
  add(x, ones({2}));
  EXPECT_THAT(error_of([&] { add(x, x); }), HasSubstr("must not share memory with argument 1"));
  EXPECT_TRUE(holds(x, {2, 3}));

  const auto through = [](const Tensor* pointer) { return *pointer + 1; };
  EXPECT_TRUE(holds(compile(through)(&x), {3, 4}));
  EXPECT_THAT(error_of([&] { compile(through, {.fullgraph = true})(&x); }), HasSubstr("fields()"));
}

}  // namespace
}  // namespace firesteel
