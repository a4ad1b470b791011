#include "runtime/plan/formulas.h"

#include <algorithm>
#include <string>

#include "support/error.h"
#include "support/real_bits.h"

namespace firesteel::runtime {
namespace {

// Returns whether the result fits.
bool combine(Formula::Kind kind, std::int64_t a, std::int64_t b, std::int64_t& result) {
  if (kind >= Formula::Kind::ToReal) {
    const auto real = take_real_step(real_step_of(kind), a, b);
    result = real.value_or(0);
    return real.has_value();
  }
  switch (kind) {
    case Formula::Kind::Add: return !__builtin_add_overflow(a, b, &result);
    case Formula::Kind::Multiply: return !__builtin_mul_overflow(a, b, &result);
    case Formula::Kind::Minimum: result = std::min(a, b); return true;
    case Formula::Kind::Maximum: result = std::max(a, b); return true;
    default:
      if (b == 0 || b == -1) return !__builtin_mul_overflow(a, b, &result);
      result = (a / b) - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
      return true;
  }
}

}  // namespace

void Formulas::evaluate(std::span<const std::int64_t> parameters,
                        std::vector<std::int64_t>& values) const {
  if (std::ssize(parameters) != parameter_count) {
    throw Error(ErrorKind::Invalid, "the program takes " + std::to_string(parameter_count) +
                                        " sizes, but was given " +
                                        std::to_string(parameters.size()));
  }
  values.resize(list.size());
  for (std::size_t i = 0; i < list.size(); ++i) {
    const auto [kind, left, right] = list[i];
    if (kind == Formula::Kind::Constant) {
      values[i] = left;
    } else if (kind == Formula::Kind::Parameter) {
      values[i] = parameters[left];
    } else if (!combine(kind, values[left], values[right], values[i])) {
      throw Error(ErrorKind::Runtime, "a size is too large: it overflows 64 bits");
    }
  }
}

std::vector<std::int64_t> Formulas::evaluate(std::span<const std::int64_t> parameters) const {
  std::vector<std::int64_t> values;
  evaluate(parameters, values);
  return values;
}

}  // namespace firesteel::runtime
