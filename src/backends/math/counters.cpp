#include "backends/math/counters.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "support/text.h"

namespace firesteel::math {
namespace {

using vector_ir::Register;

bool fits_int32(const Size& size) {
  const Range range = size.range();
  return std::in_range<std::int32_t>(range.low) && std::in_range<std::int32_t>(range.high);
}

// Sums and products may wrap on the way, but divisions and comparisons need their true operands.
bool computable_in_int32(const Size& size) {
  bool fits = fits_int32(size);
  for_each_atom(size, [&](const Atom& atom) {
    fits = fits && (atom.is_symbol() || (fits_int32(atom.left) && fits_int32(atom.right)));
  });
  return fits;
}

Register floor_divide(const Atom& division, Register dividend, Register divisor) {
  const Size& right = division.right;
  const auto known = static_cast<std::uint64_t>(right.constant());
  if (right.is_constant() && std::has_single_bit(known)) return dividend >> std::countr_zero(known);
  const bool positive = provably_less(0, right);
  if (positive && provably_nonnegative(division.left)) return dividend / divisor;
  const Register safe = positive ? divisor : select(equal(divisor, 0), 1, divisor);
  const Register quotient = dividend / safe;
  const Register rest = dividend - (quotient * safe);
  const Register floored = select(not_equal(rest, 0) & ((rest ^ safe) < 0), quotient - 1, quotient);
  return positive ? floored : select(equal(divisor, 0), 0, floored);
}

// See ir/size/real.h.
Register real_step(Atom::Kind kind, Register left, Register right) {
  const auto real = [](Register bits) { return bitcast(bits, DType::Float64); };
  const auto bits = [](Register real) { return bitcast(real, DType::Int64); };
  switch (kind) {
    case Atom::Kind::ToReal: return bits(convert(left, DType::Float64));
    case Atom::Kind::RealAdd: return bits(real(left) + real(right));
    case Atom::Kind::RealMultiply: return bits(real(left) * real(right));
    case Atom::Kind::RealDivide: return bits(real(left) / real(right));
    case Atom::Kind::RealRoot: return bits(sqrt(real(left)));
    case Atom::Kind::RealFloor: return convert(floor(real(left)), DType::Int64);
    default: return convert(ceil(real(left)), DType::Int64);
  }
}

}  // namespace

Counters::Counters(vector_ir::Builder& builder, Register parameters, int parameter_count)
    : builder_(builder) {
  for (int i = 0; i < parameter_count; ++i) parameters_.push_back(load(offset(parameters, i)));
}

Counters::Counters(vector_ir::Builder& builder, std::vector<Register> parameters)
    : builder_(builder), parameters_(std::move(parameters)) {}

void Counters::push(const Size& counter, Register first, const Strip& strip) {
  bindings_.push_back({counter, first, strip.lanes > 1});
  if (strip.lanes == 1) return;
  lane_counter_ = counter;
  strip_ = strip;
}

void Counters::pop() {
  if (bindings_.back().has_lanes) strip_ = {};
  bindings_.pop_back();
}

bool Counters::varies(const Size& size) const {
  if (strip_.lanes == 1 || !depends_on(size, lane_counter_)) return false;
  if (!strip_.is_aligned) return true;
  // An aligned strip lies within one group of any multiple of its lanes.
  const auto differs = [&](const AtomRef& atom) {
    const bool is_group = atom->kind == Atom::Kind::FloorDivide && atom->left == lane_counter_ &&
                          atom->right.is_constant() && atom->right.constant() % strip_.lanes == 0;
    return !is_group && depends_on(Size(atom), lane_counter_);
  };
  return std::ranges::any_of(size.monomials(), [&](const Monomial& monomial) {
    return std::ranges::any_of(monomial.factors, differs);
  });
}

std::optional<Size> Counters::lane_stride(const Size& size) const {
  if (!varies(size)) return 0;
  auto stride = stride_along(size, lane_counter_);
  return stride && !varies(*stride) ? stride : std::nullopt;
}

Register Counters::ramp(const Size& stride) const {
  const DType dtype = fits_int32(stride * strip_.lanes) ? DType::Int32 : DType::Int64;
  return builder_.lane_numbers({dtype, strip_.lanes}) * convert(first(stride), dtype);
}

Register Counters::first(const Size& size) const { return evaluate(size, {}); }

Register Counters::narrowest(const Size& size) const {
  return evaluate(size, {computable_in_int32(size) ? DType::Int32 : DType::Int64});
}

Register Counters::each(const Size& size) const {
  if (!varies(size)) return first(size);
  return evaluate(size, {computable_in_int32(size) ? DType::Int32 : DType::Int64, strip_.lanes});
}

int Counters::depth_of(std::uint64_t counters) const {
  auto depth = static_cast<int>(bindings_.size());
  while (depth > 0 && (bindings_[depth - 1].counter.as_atom()->counters & counters) == 0) --depth;
  return depth;
}

// Outer counters are added first, so that each partial sum can leave the loops inside it.
Register Counters::evaluate(const Size& size, vector_ir::Type type) const {
  std::vector<std::pair<int, Register>> parts;
  for (const Monomial& monomial : size.monomials()) {
    std::vector<AtomRef> factors = monomial.factors;
    const auto depth = [&](const AtomRef& atom) { return depth_of(atom->counters); };
    std::ranges::sort(factors, {}, depth);
    Register part = builder_.constant({type.dtype}, monomial.coefficient);
    for (const AtomRef& factor : factors) part = part * evaluate(factor, type);
    const int part_depth = depth(factors.back());
    parts.emplace(
        std::ranges::upper_bound(parts, part_depth, {}, &decltype(parts)::value_type::first),
        part_depth, part);
  }
  Register sum = builder_.constant({type.dtype}, std::int64_t{0});
  for (const auto& part : parts) sum = sum + part.second;
  return sum + size.constant();
}

Register Counters::evaluate(const AtomRef& atom, vector_ir::Type type) const {
  if (type.lanes > 1 && !varies(Size(atom))) return convert(evaluate(atom, {}), type.dtype);
  if (atom->kind == Atom::Kind::Parameter) return convert(parameters_.at(atom->id), type.dtype);
  if (atom->kind == Atom::Kind::Counter) {
    // An inner binding hides an outer one.
    const auto id_of = [](const Binding& binding) { return binding.counter.as_atom()->id; };
    const auto found = std::ranges::find(bindings_.rbegin(), bindings_.rend(), atom->id, id_of);
    if (found == bindings_.rend()) fail(ErrorKind::Internal, "counter {} has no value", atom->id);
    if (type.lanes == 1) return convert(found->first, type.dtype);
    return convert(found->first, type.dtype) + builder_.lane_numbers(type);
  }
  const Register left = evaluate(atom->left, type);
  const Register right = evaluate(atom->right, type);
  if (atom->kind >= Atom::Kind::ToReal) return real_step(atom->kind, left, right);
  if (atom->kind == Atom::Kind::FloorDivide) return floor_divide(*atom, left, right);
  return atom->kind == Atom::Kind::Minimum ? min(left, right) : max(left, right);
}

}  // namespace firesteel::math
