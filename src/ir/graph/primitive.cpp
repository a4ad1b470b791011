#include "ir/graph/primitive.h"

#include <array>
#include <cstddef>

namespace firesteel {

const PrimitiveFacts& facts(Primitive primitive) {
#define FIRESTEEL_ROW(enumerator, name, family, arity, domain, cost, kind) \
  PrimitiveFacts{name, Family::family, arity, Domain::domain, cost},
  static constexpr std::array kTable = {FIRESTEEL_PRIMITIVES(FIRESTEEL_ROW)};
#undef FIRESTEEL_ROW
  return kTable[static_cast<std::size_t>(primitive)];
}

bool admits(Domain domain, DType dtype) {
  switch (domain) {
    case Domain::Any: return true;
    case Domain::Arithmetic: return !is_half(dtype);
    case Domain::Numeric: return !is_half(dtype) && dtype != DType::Bool;
    case Domain::Float: return !is_half(dtype) && is_float(dtype);
    case Domain::Integer: return is_integer(dtype);
    case Domain::Bits: return !is_float(dtype);
  }
  return false;
}

Number identity_of(Primitive combiner, DType dtype) {
  if (combiner == Primitive::Maximum) return lowest(dtype);
  if (combiner == Primitive::Minimum) return highest(dtype);
  return convert(std::int64_t{combiner == Primitive::Multiply ? 1 : 0}, dtype);
}

}  // namespace firesteel
