// Records calls on inputs with known contents, and runs them through the reference evaluator.
#pragma once

#include <gmock/gmock.h>

#include <vector>

#include "frontends/aten/recorder.h"
#include "ir/reference/evaluate.h"

namespace firesteel::aten {

using Numbers = std::vector<double>;

inline Numbers numbers_of(const Array& array) {
  Numbers numbers;
  for (const Number number : array.numbers()) numbers.push_back(as_double(number));
  return numbers;
}

inline List sizes(const Shape& shape) { return {shape.begin(), shape.end()}; }

class RecordingTest : public testing::Test {
 protected:
  Tensor given(const Integers& shape, const Numbers& numbers, DType dtype = DType::Float32) {
    inputs.push_back(Array::of(dtype, shape, {numbers.begin(), numbers.end()}));
    return recorder.input({dtype, {shape.begin(), shape.end()}});
  }

  Tensor call(std::string_view name, List arguments) {
    return recorder.call_one(name, std::move(arguments));
  }

  Evaluation run(const Tensor& result) { return evaluate(recorder.finish({{result}}), inputs); }
  Numbers values_of(const Tensor& result) { return numbers_of(run(result).outputs.at(0)); }

  Recorder recorder;
  std::vector<Array> inputs;
};

// Matches a function that throws an Error of this kind whose message holds `words`.
inline auto raises(ErrorKind kind, const std::string& words) {
  using testing::Property;
  return testing::Throws<Error>(testing::AllOf(Property(&Error::kind, kind),
                                               Property(&Error::what, testing::HasSubstr(words))));
}

}  // namespace firesteel::aten
