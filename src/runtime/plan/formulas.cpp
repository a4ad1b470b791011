#include "runtime/plan/formulas.h"

#include <algorithm>
#include <iterator>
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

bool has_operands(const Formula& formula) { return formula.kind > Formula::Kind::Parameter; }

std::int64_t value_of(const Formula& formula, std::span<const std::int64_t> parameters,
                      const std::vector<std::int64_t>& values) {
  const auto [kind, left, right] = formula;
  if (kind == Formula::Kind::Constant) return left;
  if (kind == Formula::Kind::Parameter)
    return left < std::ssize(parameters) ? parameters[left] : kUnknown;
  std::int64_t value = kUnknown;
  if (values[left] != kUnknown && values[right] != kUnknown &&
      !combine(kind, values[left], values[right], value)) {
    throw Error(ErrorKind::Runtime, "a size is too large: it overflows 64 bits");
  }
  return value;
}

}  // namespace

void Formulas::evaluate(std::span<const std::int64_t> parameters,
                        std::vector<std::int64_t>& values) const {
  if (std::ssize(parameters) != parameter_count &&
      (found_count == 0 || std::ssize(parameters) < parameter_count)) {
    throw Error(ErrorKind::Invalid, "the program takes " + std::to_string(parameter_count) +
                                        " sizes, but was given " +
                                        std::to_string(parameters.size()));
  }
  values.resize(list.size());
  for (std::size_t i = 0; i < list.size(); ++i) values[i] = value_of(list[i], parameters, values);
}

void Formulas::update(std::span<const int> positions, std::span<const std::int64_t> parameters,
                      std::vector<std::int64_t>& values) const {
  for (const int i : positions) values[i] = value_of(list[i], parameters, values);
}

std::vector<std::vector<int>> Formulas::dependents() const {
  std::vector<std::vector<int>> of_found(found_count);
  if (found_count == 0) return of_found;
  std::vector<std::vector<int>> needs(list.size());  // The found parameters of each formula.
  for (int i = 0; i < std::ssize(list); ++i) {
    const auto [kind, left, right] = list[i];
    if (has_operands(list[i])) {
      std::ranges::set_union(needs[left], needs[right], std::back_inserter(needs[i]));
    } else if (kind == Formula::Kind::Parameter && left >= parameter_count) {
      needs[i] = {static_cast<int>(left) - parameter_count};
    }
    for (const int found : needs[i]) of_found[found].push_back(i);
  }
  return of_found;
}

std::vector<std::int64_t> Formulas::evaluate(std::span<const std::int64_t> parameters) const {
  std::vector<std::int64_t> values;
  evaluate(parameters, values);
  return values;
}

}  // namespace firesteel::runtime
