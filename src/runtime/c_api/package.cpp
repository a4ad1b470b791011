#include "runtime/c_api/package.h"

#include "runtime/c_api/transfer.h"

namespace firesteel::runtime {
namespace {

struct Members : PlanMembers {
  using PlanMembers::of;

  static auto of(Package& whole) {
    auto& [signature, variants, single_threaded, quantization] = whole;
    return std::tie(signature, variants, single_threaded, quantization);
  }
  static auto of(Quantization& whole) {
    auto& [scheme, rounded_count, replaced] = whole;
    return std::tie(scheme, rounded_count, replaced);
  }
  static auto of(Variant& whole) {
    auto& [cpu, code, rounding, checks] = whole;
    return std::tie(cpu, code, rounding, checks);
  }
  static auto of(Code& whole) {
    auto& [main, prepare, prepared] = whole;
    return std::tie(main, prepare, prepared);
  }
  static auto of(Check& whole) {
    auto& [left, right, depth, groups, left_zero, right_bound, code] = whole;
    return std::tie(left, right, depth, groups, left_zero, right_bound, code);
  }
  static auto of(PreparedValue& whole) {
    auto& [bytes, sources, recipe] = whole;
    return std::tie(bytes);  // A library shares no value with another.
  }
  static auto of(Signature& whole) {
    auto& [formulas, symbols, conditions, weights, inputs, outputs, has_seed] = whole;
    return std::tie(formulas, symbols, conditions, weights, inputs, outputs, has_seed);
  }
  static auto of(Symbol& whole) {
    auto& [input, axis, scale, offset, minimum, maximum, example] = whole;
    return std::tie(input, axis, scale, offset, minimum, maximum, example);
  }
  static auto of(Condition& whole) {
    auto& [formula, text] = whole;
    return std::tie(formula, text);
  }
  static auto of(Weight& whole) {
    auto& [name, dtype, shape, is_written] = whole;
    return std::tie(name, dtype, shape, is_written);
  }
  static auto of(Port& whole) {
    auto& [name, dtype, shape, is_written, strides] = whole;
    return std::tie(name, dtype, shape, is_written, strides);
  }
  static auto of(Dimension& whole) {
    auto& [formula, text, minimum, maximum] = whole;
    return std::tie(formula, text, minimum, maximum);
  }
};

}  // namespace

std::string encode(const Package& package) { return to_bytes<Members>(package); }

Package decode(std::string_view bytes) {
  return from_bytes<Members, Package>(bytes, "the library");
}

}  // namespace firesteel::runtime
