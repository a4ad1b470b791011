// SymInt, and the sizes of tensors.
#include <algorithm>
#include <limits>

#include "frontends/aten/tensor.h"
#include "frontends/cpp/layouts.h"
#include "frontends/cpp/session.h"

namespace firesteel {
namespace {

using cpp::Session;
using cpp::Trace;
using tensor_api::Access;

// The trace to compute in, unless both are plain numbers.
Trace* trace_of(const SymInt& a, const SymInt& b) {
  if (Access::formula(a) == nullptr && Access::formula(b) == nullptr) return nullptr;
  Session* const session = Session::current();
  return session != nullptr ? &session->trace() : nullptr;
}

std::int64_t compute(SymInt::Operation operation, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  bool overflows = false;
  if (operation == SymInt::Operation::Add) {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (operation == SymInt::Operation::Subtract) {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (operation == SymInt::Operation::Multiply) {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else {
    if (b == 0) fail(ErrorKind::Invalid, "the SymInt {} is divided by zero", a);
    overflows = a == std::numeric_limits<std::int64_t>::min() && b == -1;
    if (!overflows) result = operation == SymInt::Operation::Divide ? a / b : a % b;
  }
  if (overflows) fail(ErrorKind::Invalid, "arithmetic on the SymInts {} and {} overflows", a, b);
  return result;
}

}  // namespace

SymInt SymInt::combine(Operation operation, const SymInt& other) const {
  const std::int64_t plain = compute(operation, value_, other.value_);
  Trace* const trace = trace_of(*this, other);
  if (trace == nullptr) return plain;
  const Size a = trace->size_of(*this);
  const Size b = trace->size_of(other);
  if (operation == Operation::Add) return trace->symbolic(a + b);
  if (operation == Operation::Subtract) return trace->symbolic(a - b);
  if (operation == Operation::Multiply) return trace->symbolic(a * b);
  // A Size rounds down, and C++ towards zero.
  cpp::Symbols& symbols = trace->symbols();
  const std::int64_t a_sign = symbols.is_negative(a) ? -1 : 1;
  const std::int64_t b_sign = symbols.is_negative(b) ? -1 : 1;
  symbols.is_zero(b);
  const Size quotient = (a * a_sign) / (b * b_sign) * (a_sign * b_sign);
  return trace->symbolic(operation == Operation::Divide ? quotient : a - (quotient * b));
}

bool SymInt::equals(const SymInt& other) const {
  Trace* const trace = trace_of(*this, other);
  if (trace == nullptr) return value_ == other.value_;
  return trace->symbols().is_zero(trace->size_of(*this) - trace->size_of(other));
}

bool SymInt::is_less(const SymInt& other) const {
  Trace* const trace = trace_of(*this, other);
  if (trace == nullptr) return value_ < other.value_;
  return trace->symbols().is_negative(trace->size_of(*this) - trace->size_of(other));
}

std::int64_t SymInt::fix() const {
  Trace* const trace = trace_of(*this, *this);
  if (trace == nullptr) return value_;
  return trace->symbols().fix(trace->size_of(*this), "the body converted it to a C++ number");
}

SymInt sym_min(const SymInt& a, const SymInt& b) {
  Trace* const trace = trace_of(a, b);
  if (trace == nullptr) return std::min(Access::value(a), Access::value(b));
  return trace->symbolic(min(trace->size_of(a), trace->size_of(b)));
}

SymInt sym_max(const SymInt& a, const SymInt& b) {
  Trace* const trace = trace_of(a, b);
  if (trace == nullptr) return std::max(Access::value(a), Access::value(b));
  return trace->symbolic(max(trace->size_of(a), trace->size_of(b)));
}

tensor_api::Sizes Tensor::sizes() const {
  Session* const session = Session::current();
  return session != nullptr ? session->sizes_of(*this) : Sizes(shape_);
}

SymInt Tensor::size(int dim, Here here) const {
  if (dim < -this->dim() || dim >= this->dim()) {
    fail(ErrorKind::Invalid, "size({}) at {}: a {} tensor has no such dimension", dim,
         cpp::to_string(here), cpp::describe(*this));
  }
  const int axis = dim < 0 ? dim + this->dim() : dim;
  return Session::current() != nullptr ? sizes()[axis] : SymInt(shape_[axis]);
}

SymInt Tensor::numel() const {
  SymInt count = 1;
  for (const SymInt& size : sizes()) count *= size;
  return count;
}

std::vector<std::int64_t> Tensor::strides() const {
  const cpp::Traced* const traced = cpp::Traced::waiting(*this);
  Session* const session = Session::current();
  if (traced == nullptr || session == nullptr || !traced->belongs_to(&session->trace())) {
    return cpp::strides_of(*this);
  }
  cpp::Symbols& symbols = session->trace().symbols();
  symbols.fix_all("the body read strides");
  for (const Shape& shape : {traced->value().shape(), aten::base_of(traced->value()).shape()}) {
    for (const Size& size : shape) symbols.fix(size, "the body read strides that need a size");
  }
  return cpp::hints_of(cpp::ViewChain(traced->value()).layout_at(symbols.values()).value().strides);
}

bool Tensor::is_contiguous() const {
  const std::vector<std::int64_t> steps = strides();
  std::int64_t covered = 1;
  bool is_dense = true;
  for (std::size_t axis = shape_.size(); axis-- > 0; covered *= shape_[axis]) {
    is_dense = is_dense && (shape_[axis] == 1 || steps[axis] == covered);
  }
  return is_dense || covered == 0;
}

}  // namespace firesteel
