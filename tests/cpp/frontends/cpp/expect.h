// What the tests of the C++ front end share. They use it as a caller does, through the library.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include "firesteel/firesteel.h"

namespace firesteel {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

inline const int no_disk_cache = setenv("FIRESTEEL_CACHE_DIR", "", 1);

// Compares on the host, so that no operator has a say.
inline testing::AssertionResult holds(const Tensor& actual, const std::vector<double>& expected,
                                      double tolerance = 1e-5) {
  const std::vector<double> numbers = actual.to_vector<double>();
  bool is_near = numbers.size() == expected.size();
  for (std::size_t i = 0; is_near && i < numbers.size(); ++i) {
    is_near = std::abs(numbers[i] - expected[i]) <= tolerance * (1 + std::abs(expected[i]));
  }
  if (is_near) return testing::AssertionSuccess();
  return testing::AssertionFailure() << actual << " is not " << testing::PrintToString(expected);
}

inline testing::AssertionResult agree(const Tensor& actual, const Tensor& expected,
                                      double tolerance = 1e-5) {
  if (actual.shape() == expected.shape() && actual.dtype() == expected.dtype()) {
    return holds(actual, expected.to_vector<double>(), tolerance);
  }
  return testing::AssertionFailure() << actual << " has another type than " << expected;
}

// 1, 2, 3, ... as float32.
inline Tensor counting(const std::vector<std::int64_t>& shape) {
  Tensor x = Tensor::empty(DType::Float32, shape);
  for (std::int64_t i = 0; i < x.element_count(); ++i)
    x.data<float>()[i] = static_cast<float>(i + 1);
  return x;
}

inline std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

inline std::string place(int line, Here here = {}) {
  return std::string(here.file) + ":" + std::to_string(line);
}

}  // namespace firesteel
