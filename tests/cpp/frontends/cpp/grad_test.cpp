#include <cmath>

#include "frontends/cpp/expect.h"

namespace firesteel {
namespace {

Tensor wave(const Tensor& x) { return sin(x) * x; }

TEST(Grad, NestsToAnyOrder) {
  const double x = 0.7;
  EXPECT_TRUE(holds(grad(wave)(tensor(x)), {std::sin(x) + (x * std::cos(x))}));
  EXPECT_TRUE(holds(grad(grad(wave))(tensor(x)), {(2 * std::cos(x)) - (x * std::sin(x))}));
  EXPECT_TRUE(holds(grad(grad(grad(wave)))(tensor(x)), {(-3 * std::sin(x)) - (x * std::cos(x))}));
}

TEST(Grad, KeepsNestedVariablesApart) {
  // The inner derivative is x, whatever is passed for y.
  const auto f = [](const Tensor& x) {
    return x * grad([&](const Tensor& y) { return x * y; })(x);
  };
  EXPECT_TRUE(holds(grad(f)(tensor(3.0)), {6}));
}

TEST(Grad, CombinesWithCompileInEitherOrder) {
  for (const bool fullgraph : {false, true}) {
    const auto second = compile(grad(compile(grad(compile(wave)))), {.fullgraph = fullgraph});
    for (const double x : {0.7, -2.0}) {
      EXPECT_TRUE(holds(second(tensor(x)), {(2 * std::cos(x)) - (x * std::sin(x))}));
    }
    EXPECT_EQ(second.statistics().compiles, 1);
  }
}

TEST(Grad, AHessianProductMatchesDifferencesForAnyBatch) {
  const auto loss = [](const Tensor& w, const Tensor& x) {
    const Tensor h = layer_norm(gelu(linear(x, w)), {3});
    return scaled_dot_product_attention(h, h, h, {}, 0, true).logsumexp(1).mean();
  };
  const auto along = [&](const Tensor& w, const Tensor& x, const Tensor& v) {
    return (grad(loss)(w, x) * v).sum();
  };
  const auto product = compile(grad(along), {.dynamic = true, .fullgraph = true});
  const auto slope = compile(grad(loss), {.dynamic = true});
  const auto numbers = [](int rows, double rate) {
    return sin(counting({rows, 2}).to(DType::Float64) * rate);
  };
  const Tensor w = numbers(3, 1.3);
  const Tensor v = numbers(3, 2.9);
  for (const int batch : {4, 7}) {
    const Tensor x = numbers(batch, 0.8);
    const Tensor differences = (slope(w + v * 1e-6, x) - slope(w - v * 1e-6, x)) / 2e-6;
    EXPECT_TRUE(agree(product(w, x, v), differences));
  }
  EXPECT_EQ(product.statistics().compiles, 1);
}

struct Line {
  Tensor slope;
  std::vector<Tensor> offsets;
  int unused;
  auto fields() { return std::tie(slope, offsets, unused); }
};

TEST(Grad, HasTheFormOfItsArguments) {
  const auto loss = [](const Line& line, double scale, const Tensor& x) {
    const Tensor y = line.slope * x + line.offsets[0];
    return std::pair(y.sum() * scale, y);
  };
  const Line line{tensor(2.0), {tensor(1.0), counting({2})}, 7};
  const auto [value, gradients] = value_and_grad<2, 0>(loss)(line, 10.0, counting({3}));
  EXPECT_TRUE(holds(value.first, {150}) && holds(value.second, {3, 5, 7}));
  const auto& [of_x, of_line] = gradients;
  EXPECT_TRUE(holds(of_x, {20, 20, 20}) && holds(of_line.slope, {60}));
  EXPECT_TRUE(holds(of_line.offsets[0], {30}) && holds(of_line.offsets[1], {0, 0}));
}

TEST(Grad, PassesWritesAndStopsAtDetach) {
  const auto f = [](const Tensor& x) {
    const Tensor y = x * x.detach();
    y[0].mul_(x[1]);
    return y.sum();
  };
  EXPECT_TRUE(holds(grad(f)(tensor({2.0, 3.0})), {6, 7}));
}

TEST(Grad, ReachesBackOverAValueThatWasRead) {
  const auto f = grad([](const Tensor& x) {
    const Tensor y = x * x;
    return y.item() > 4 ? y * x : y;
  });
  EXPECT_TRUE(holds(f(tensor(3.0)), {27}));
  EXPECT_TRUE(holds(compile(f)(tensor(1.0)), {2}));
  EXPECT_TRUE(holds(grad(f)(tensor(3.0)), {18}));

  // What was read is what is differentiated, also if it is random.
  double seen = 0;
  const Tensor gradient = grad([&](const Tensor& x) {
    const Tensor noise = rand({});
    seen = noise.item();
    return x * noise;
  })(tensor(1.0));
  EXPECT_EQ(gradient.item(), seen);
}

TEST(Grad, RefusesWhatHasNoGradient) {
  const auto at = [](int line, const char* cause) {
    return AllOf(HasSubstr(place(line)), HasSubstr(cause));
  };
  const Tensor x = counting({2});
  const auto writes = [](const Tensor& y) { return y.mul_(2).sum(); };
  EXPECT_THAT(error_of([&] { grad(wave)(x); }), at(__LINE__, "not float32[2]"));
  EXPECT_THAT(error_of([&] { grad(wave)(tensor(1)); }), at(__LINE__, "int64[]"));
  EXPECT_THAT(error_of([&] { grad(writes)(x); }), at(__LINE__, "writes in place"));
  EXPECT_TRUE(holds(x, {1, 2}));
}

// The model multiplies its result by the number of calls so far.
Program load_vision() { return Program(ARCHIVES "/2.14/vision.pt2", 1); }

TEST(TracedProgram, SharesItsStateWithRunAndChecksItsSizes) {
  Program program = load_vision();
  const auto f =
      compile([&](const Tensor& x) { return program({sin(x)})[0]; }, {.fullgraph = true});
  for (const int batch : {2, 3, 5}) {
    program.reset();
    const Tensor image = counting({batch, 2, 4, 4}).transpose(2, 3);
    const Tensor first = program.run({sin(image).transpose(2, 3).contiguous().transpose(2, 3)})[0];
    EXPECT_TRUE(agree(f(image), first * 2));
    EXPECT_TRUE(agree(program.run({sin(image)})[0], first * 3));
  }
  EXPECT_EQ(f.statistics().compiles, 2);
  EXPECT_THAT(error_of([&] { f(counting({9, 2, 4, 4}).transpose(2, 3)); }), HasSubstr("'image'"));
  EXPECT_THAT(error_of([&] { grad(program)({counting({2, 2, 4, 4})}); }),
              HasSubstr("a single float"));
}

TEST(TracedProgram, IsDifferentiatedByItsParameters) {
  Program program = load_vision();
  const Tensor image = sin(counting({3, 2, 4, 4}));
  const auto total = [&](const std::map<std::string, Tensor>& p) {
    return program(p, {image})[0].sum();
  };
  const auto gradients = grad(total)(program.parameters());
  EXPECT_EQ(gradients.size(), 6);
  EXPECT_TRUE(holds(gradients.at("head.bias"), {3, 3}));
  EXPECT_THAT(error_of([&] { total({{"head.bias", image}}); }),
              AllOf(HasSubstr("float32[2]"), HasSubstr("float32[3, 2, 4, 4]")));
  EXPECT_THAT(error_of([&] { total({{"tail", image}}); }), HasSubstr("no weight 'tail'"));
}

Tensor bowl(const std::vector<Tensor>& p) { return p[0].square().sum(); }

TEST(Optimizer, GivesOneResultEagerlyCapturedAndAsAnArgument) {
  const auto step = [](const std::vector<Tensor>& p, const AdamW& optimizer) {
    optimizer.step(p, grad(bowl)(p));
  };
  std::vector<Tensor> results;
  for (int way = 0; way < 3; ++way) {
    const std::vector<Tensor> parameters = {tensor({1.0, -2.0})};
    const AdamW optimizer(parameters);
    const auto captured = compile([&] { step(parameters, optimizer); }, {.fullgraph = true});
    const auto passed = compile(step, {.fullgraph = true});
    for (const double lr : {0.1, 0.2, 0.3}) {
      optimizer.set_lr(lr);
      way == 0   ? step(parameters, optimizer)
      : way == 1 ? captured()
                 : passed(parameters, optimizer);
    }
    EXPECT_EQ(captured.statistics().compiles + passed.statistics().compiles, way == 0 ? 0 : 1);
    EXPECT_EQ(optimizer.state()[1].item(), 3);
    results.push_back(parameters[0]);
  }
  // Each step is close to its rate while the gradient keeps its sign.
  EXPECT_TRUE(holds(results[0], {0.4, -1.4}, 0.02));
  EXPECT_TRUE(agree(results[1], results[0]) && agree(results[2], results[0]));
}

TEST(Optimizer, RefusesGradientsOfAnotherForm) {
  using Named = std::map<std::string, Tensor>;
  const Named parameters = {{"w", counting({2})}};
  const SGD optimizer(parameters, {.lr = 0.5});
  EXPECT_THAT(error_of([&] { optimizer.step(parameters, Named{{"w", counting({1})}}); }),
              HasSubstr("is float32[2], but its gradient is float32[1]"));
  EXPECT_THROW(optimizer.step(parameters, Named{{"v", counting({2})}}), Error);
  EXPECT_THROW(optimizer.step(parameters, Named{}), Error);
  EXPECT_THROW(optimizer.set_lr(-1), Error);
  EXPECT_THROW(SGD(parameters, {.nesterov = true}), Error);
  optimizer.step(parameters, Named{{"w", counting({2})}});
  EXPECT_TRUE(holds(parameters.at("w"), {0.5, 1}));
}

}  // namespace
}  // namespace firesteel
