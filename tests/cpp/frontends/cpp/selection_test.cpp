// Results whose sizes depend on the data, and complex tensors.
#include <numeric>

#include "frontends/cpp/expect.h"

namespace firesteel {
namespace {

using Shape = std::vector<std::int64_t>;

CompileOptions whole() {
  CompileOptions options;
  options.fullgraph = true;
  return options;
}

// Its first `count` elements are 1, 2, ..., and the others -1.
Tensor with_positives(int count, int length = 6) {
  std::vector<double> numbers(length, -1);
  std::iota(numbers.begin(), numbers.begin() + count, 1);
  return tensor(numbers);
}

TEST(Selection, MasksChooseAndWrite) {
  const Tensor x = tensor({{3.0, -1.0, 0.0}, {0.0, 5.0, 2.0}});
  EXPECT_TRUE(holds(x[x > 0], {3, 5, 2}));
  EXPECT_EQ(x[x > 9].shape(), Shape{0});
  EXPECT_TRUE(holds(nonzero(x), {0, 0, 0, 1, 1, 1, 1, 2}));
  EXPECT_TRUE(holds(where(x)[1], {0, 1, 1, 2}));
  const Tensor columns = tensor({true, false, true});
  EXPECT_TRUE(agree(index_get(x, {std::nullopt, columns}), tensor({{3.0, 0.0}, {0.0, 2.0}})));
  index_put_(x, {x > 0}, tensor({10.0, 20.0, 30.0}), true);
  EXPECT_TRUE(holds(x, {13, -1, 0, 0, 25, 32}));
  EXPECT_THAT(error_of([&] { x[columns]; }), HasSubstr("the mask needs the shape [2]"));
}

TEST(Selection, ValuesAreCountedAndRepeated) {
  const Tensor x = tensor({4, 1, 1, 4, 0});
  const Distinct all = unique_all(x);
  EXPECT_TRUE(holds(all.values, {0, 1, 4}));
  EXPECT_TRUE(holds(all.inverse, {2, 1, 1, 2, 0}));
  EXPECT_TRUE(holds(repeat_interleave(all.values, all.counts), {0, 1, 1, 4, 4}));
  EXPECT_TRUE(holds(unique_consecutive(x), {4, 1, 4, 0}));
  EXPECT_TRUE(holds(bincount(x), {1, 2, 0, 0, 2}));
  EXPECT_THAT(error_of([&] { repeat_interleave(all.values, tensor({1, -5, 1})); }),
              HasSubstr("repeats can not be negative"));
}

TEST(Selection, ByDefaultASizeFromDataIsAGraphBreak) {
  const auto f = compile([](const Tensor& x) {
    const Tensor chosen = x[x > 0];
    return chosen.size(0) > 2 ? chosen * 2 : chosen.squeeze();
  });
  EXPECT_EQ(f(with_positives(1)).dim(), 0);
  EXPECT_TRUE(holds(f(with_positives(3)), {2, 4, 6}));
  const auto compiles = f.statistics().compiles;
  EXPECT_TRUE(holds(f(with_positives(5)), {2, 4, 6, 8, 10}));
  EXPECT_EQ(f.statistics().compiles, compiles);
  EXPECT_THAT(f.statistics().graph_breaks, ElementsAre(HasSubstr("depends on the data")));
}

TEST(Selection, WithFullgraphOneVersionServesEveryCount) {
  const auto f = compile(
      [](const Tensor& x) {
        const Tensor chosen = x[x > 0];
        const SymInt count = chosen.size(0);
        return std::tuple(chosen.topk(sym_min(count, 2)).first, chosen, chosen.slice(0, 1), count);
      },
      whole());
  for (const int count : {3, 0, 1, 6}) {
    const auto [best, chosen, rest, told] = f(with_positives(count));
    std::vector<double> expected = {1.0 * count, count - 1.0};
    expected.resize(std::min(count, 2));
    EXPECT_TRUE(holds(best, expected));
    EXPECT_EQ(told, count);
    rest.zero_();
    EXPECT_TRUE(holds(chosen.sum(), {count > 0 ? 1.0 : 0.0}));
  }
  EXPECT_EQ(f.statistics().compiles, 1);
}

TEST(Selection, FoundSizesBroadcastWhenTheyTurnOutToBeOne) {
  const auto f =
      compile([](const Tensor& x, const Tensor& y) { return x[x > 0] + y[y > 0]; }, whole());
  EXPECT_TRUE(holds(f(with_positives(2), with_positives(2)), {2, 4}));
  EXPECT_TRUE(holds(f(with_positives(1), with_positives(3)), {2, 3, 4}));
  EXPECT_TRUE(holds(f(with_positives(0), with_positives(1)), {}));
  EXPECT_THAT(error_of([&] { f(with_positives(2), with_positives(3)); }), HasSubstr("broadcast"));
}

TEST(Selection, FullgraphCannotReadAFoundSize) {
  const auto refusal = [](const auto& use) {
    const auto body = [&](const Tensor& x) { return x * use(x[x > 0]); };
    return error_of([&] { compile(body, whole())(with_positives(2)); });
  };
  const auto says_why = HasSubstr("depends on the data");
  EXPECT_THAT(refusal([](const Tensor& y) { return y.shape()[0]; }), says_why);
  EXPECT_THAT(refusal([](const Tensor& y) { return y.size(0) > 1; }), says_why);
  EXPECT_THAT(refusal([](const Tensor& y) { return y.is_contiguous(); }), says_why);
  EXPECT_THAT(refusal([](const Tensor& y) { return y.unbind().size(); }), says_why);
}

TEST(Selection, GradientsPassFoundSizes) {
  const auto loss = [](const Tensor& x) { return (x[x > 0] * x[x > 0]).sum(); };
  const auto in_one_graph = compile(grad(loss), whole());
  for (const int count : {2, 0, 3}) {
    const Tensor x = with_positives(count);
    EXPECT_TRUE(agree(grad(loss)(x), relu(x) * 2));
    EXPECT_TRUE(agree(in_one_graph(x), relu(x) * 2));
  }
}

TEST(ComplexTensors, TheyPassThroughAndPrint) {
  const Tensor z = call("complex", {tensor({1.0, 3.0}), tensor({2.0, -4.0})})[0];
  const auto f = compile([](const Tensor& w) { return w *= w; }, whole());
  EXPECT_EQ(to_string(f(z)), "tensor([-3.+4.j, -7.-24.j])");
  EXPECT_TRUE(holds(call("imag", {call("conj", {z})[0]})[0], {-4, 24}));
  call("real", {z})[0].zero_();
  EXPECT_TRUE(holds(call("view_as_real", {z})[0], {0, 4, 0, -24}));
  EXPECT_THAT(error_of([&] { z[0].item(); }), HasSubstr("view_as_real"));
}

}  // namespace
}  // namespace firesteel
