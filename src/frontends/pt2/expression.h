// Reads the two notations for sizes in a .pt2 file. PyTorch hands both to eval(); here they are
// parsed, and only arithmetic is understood.
//
//   Add(Mul(Integer(2), Symbol('s7', positive=True)), Integer(1))      SymPy's, for shapes
//   (L['x'].size()[0] % 4) == 0                                        Python's, for guards
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "frontends/pt2/arithmetic.h"

namespace firesteel::pt2 {

constexpr int kMostExpressionDepth = 100;

// L['d']['p'][0].size()[1] has the path d, p, 0, the property "size" and the axis 1.
struct InputProperty {
  std::vector<std::string> path;
  std::string property;  // "size", "stride" or "storage_offset"; empty for the input itself.
  std::int64_t axis = 0;
};

// Either may throw Error(Unsupported) for a name that it does not know.
struct Names {
  std::function<Size(const std::string& name)> symbol;
  std::function<Size(const InputProperty& property)> input;
};

// Throws Error(Unsupported) for anything else.
Fraction parse_expression(std::string_view expression, const Names& names);

}  // namespace firesteel::pt2
