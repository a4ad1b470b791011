#include "firesteel/program.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <future>

#include "formats/files.h"

namespace firesteel {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

// The model multiplies its result by the number of calls so far.
class ProgramTest : public testing::Test {
 protected:
  static Program load() {
    setenv("FIRESTEEL_CACHE_DIR", "", 1);
    return Program(ARCHIVES "/2.14/vision.pt2", 1);
  }

  void expect_result_of_call(const Tensor& actual, float number) const {
    const Tensor& expected = recorded[1].tensor;
    ASSERT_EQ(actual.shape(), expected.shape());
    for (std::int64_t i = 0; i < actual.element_count(); ++i) {
      EXPECT_NEAR(actual.data<float>()[i], number * expected.data<float>()[i], 1e-5 * number);
    }
  }

  Program program = load();
  std::vector<io::NamedTensor> recorded =
      io::read_tensors(io::Source::open(ARCHIVES "/2.14/vision.npz"));
  std::vector<Tensor> inputs = {recorded[0].tensor};
};

TEST_F(ProgramTest, DescribesItsPorts) {
  ASSERT_EQ(program.inputs().size(), 1);
  EXPECT_EQ(program.inputs()[0].name, "image");
  EXPECT_EQ(program.inputs()[0].shape[0].maximum, 8);
  EXPECT_EQ(program.outputs()[0].shape[0].formula, "s0");
  EXPECT_THAT(program.output_shapes(inputs), ElementsAre(ElementsAre(3, 2)));
}

TEST_F(ProgramTest, KeepsStateUntilItIsReset) {
  expect_result_of_call(program.run(inputs)[0], 1);
  const Tensor output = Tensor::empty(DType::Float32, {3, 2});
  program.run(inputs, {output});
  expect_result_of_call(output, 2);
  program.reset();
  expect_result_of_call(program.run(inputs)[0], 1);
}

TEST_F(ProgramTest, ClonesRunAtOnceAndOutliveTheOriginal) {
  std::vector<std::future<Tensor>> results;
  for (int i = 0; i < 3; ++i) {
    results.push_back(std::async(std::launch::async, [this, clone = program.clone()]() mutable {
      for (int call = 1; call < 50; ++call) clone.run(inputs);
      return clone.run(inputs)[0];
    }));
  }
  program = load();
  for (std::future<Tensor>& result : results) expect_result_of_call(result.get(), 50);
}

TEST_F(ProgramTest, RefusesWrongTensorsAndStillWorks) {
  EXPECT_THAT([&] { program.run({}); }, ThrowsMessage<Error>(HasSubstr("takes 1 input")));
  EXPECT_THAT([&] { program.run({Tensor::empty(DType::Float64, {3, 2, 4, 4})}); },
              ThrowsMessage<Error>(HasSubstr("Convert it to float32")));
  EXPECT_THAT([&] { program.run(inputs, {Tensor::empty(DType::Float32, {2, 3})}); },
              ThrowsMessage<Error>(HasSubstr("float32[3, 2] for these inputs")));
  EXPECT_THAT([&] { program.value_and_grad(inputs); },
              ThrowsMessage<Error>(HasSubstr("a single float")));
  EXPECT_THROW(program.clone(-1), Error);
  expect_result_of_call(program.run(inputs)[0], 1);
}

TEST(LoadOptions, AQuantisationThatCannotBeHadIsAnError) {
  const auto loading = [](const char* scheme) {
    return [=] { Program(ARCHIVES "/2.14/vision.pt2", LoadOptions{1, scheme}); };
  };
  EXPECT_THAT(loading("int2"), ThrowsMessage<Error>(HasSubstr("must be 'int8'")));
  EXPECT_THAT(loading("int8"), ThrowsMessage<Error>(HasSubstr("nothing to quantise")));
}

}  // namespace
}  // namespace firesteel
