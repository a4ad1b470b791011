#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

template <Primitive Operation>
Value binary(Value a, Value b) {
  return elementwise(Operation, {a, b});
}

template <Primitive Operation>
Value logical(Value a, Value b) {
  return elementwise(Operation, {truth(a), truth(b)});
}

Value choose(Raw condition, Value a, Value b) {
  require(is_unsigned(condition.dtype()), "the condition must be bool");
  Values operands = {truth(condition), a, b};
  expose_stretched_axes(operands);
  return where(operands[0], operands[1], operands[2]);
}

Value masked_fill(Value x, Raw mask, Scalar filler) {
  require(mask.dtype() == DType::Bool, "the mask must be bool");
  return choose(mask, filler, x);
}

Value is_in(Value elements, Value candidates, Unused /*assume_unique*/, bool invert) {
  const int last = elements.rank();
  const Value matches = equal(unsqueeze(elements, last), flatten(candidates));
  const Value found = squeeze(reduce(matches, Primitive::Maximum, {last}), {last});
  return invert ? ~found : found;
}

}  // namespace

void add_logic(Table& table) {
  using enum Primitive;
  table.elementwise("eq.Tensor eq.Scalar", "self, other", Promote, binary<Equal>);
  table.elementwise("ne.Tensor ne.Scalar", "self, other", Promote, binary<NotEqual>);
  table.elementwise("lt.Tensor lt.Scalar", "self, other", Promote, binary<Less>);
  table.elementwise("le.Tensor le.Scalar", "self, other", Promote, binary<LessEqual>);
  table.elementwise("gt.Tensor gt.Scalar", "self, other", Promote,
                    [](Value a, Value b) { return a > b; });
  table.elementwise("ge.Tensor ge.Scalar", "self, other", Promote,
                    [](Value a, Value b) { return a >= b; });

  table.elementwise("isnan", "self", Promote, is_nan);
  table.elementwise("isinf", "self", Promote, is_infinite);
  table.elementwise("isfinite", "self", Promote,
                    [](Value x) { return is_float(x.dtype()) ? abs(x) < kInfinity : equal(x, x); });
  table.elementwise("isposinf", "self", Promote, [](Value x) { return is_infinite(x) & (x > 0); });
  table.elementwise("isneginf", "self", Promote, [](Value x) { return is_infinite(x) & (x < 0); });
  table.elementwise("signbit", "self", Keep, sign_bit);

  table.elementwise("logical_not", "self", Keep, [](Value x) { return ~truth(x); });
  table.elementwise("logical_and", "self, other", Join, logical<And>);
  table.elementwise("logical_or", "self, other", Join, logical<Or>);
  table.elementwise("logical_xor", "self, other", Join, logical<Xor>);

  table.elementwise("bitwise_not", "self", Keep, [](Value x) { return ~x; });
  table.elementwise(
      "bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor __and__.Tensor "
      "__and__.Scalar",
      "self, other", Join, binary<And>);
  table.elementwise(
      "bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor __or__.Tensor __or__.Scalar",
      "self, other", Join, binary<Or>);
  table.elementwise(
      "bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor __xor__.Tensor "
      "__xor__.Scalar",
      "self, other", Join, binary<Xor>);
  table.elementwise(
      "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar "
      "bitwise_left_shift.Scalar_Tensor __lshift__.Tensor __lshift__.Scalar",
      "self, other", Join, binary<ShiftLeft>);
  table.elementwise(
      "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar "
      "bitwise_right_shift.Scalar_Tensor __rshift__.Tensor __rshift__.Scalar",
      "self, other", Join, binary<ShiftRight>);

  table.elementwise("where.self", "condition, self, other", Join, choose);
  table.elementwise("masked_fill.Scalar masked_fill.Tensor", "self, mask, value", Keep,
                    masked_fill);
  table.add("isin.Tensor_Tensor", "elements, test_elements, assume_unique=False, invert=False",
            Promote, is_in);
  table.add("isin.Tensor_Scalar", "elements, test_element, assume_unique=False, invert=False",
            Promote, is_in);
  table.add("isin.Scalar_Tensor", "element, test_elements, assume_unique=False, invert=False",
            Promote, is_in);
}

}  // namespace firesteel::aten
