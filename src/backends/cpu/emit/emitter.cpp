#include "backends/cpu/emit/emitter.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "backends/cpu/emit/exact_sum.h"
#include "backends/cpu/emit/load_apart.h"
#include "backends/cpu/emit/store_apart.h"
#include "backends/math/math.h"

namespace firesteel::cpu {
namespace {

using loop::Term;
using loop::TermRef;
using vector_ir::Register;

// The parameters of runtime::KernelFunction.
constexpr int kBuffers = 0;
constexpr int kParameters = 1;
constexpr int kScratch = 4;
constexpr int kFault = 5;

vector_ir::Type address_of(DType dtype) { return {dtype, 1, true}; }

Register both(Register a, Register b) {
  if (!a || !b) return a ? a : b;
  return a & b;
}

}  // namespace

Emitter::Binding::Binding(Emitter& emitter, const Size& counter, Register first, const Strip& strip)
    : emitter_(emitter), known_before_(emitter.known_in_order_.size()) {
  emitter.counters_.push(counter, first, strip);
}

Emitter::Binding::~Binding() {
  emitter_.counters_.pop();
  emitter_.forget_since(known_before_);
}

Emitter::Emitter(const loop::Kernel& kernel, const loop::Program& program, const Target& target,
                 std::string prefix)
    : program_(program),
      target_(target),
      prefix_(std::move(prefix)),
      signature_(signature_of(kernel)),
      counters_(builder_, builder_.argument(kParameters, address_of(DType::Int64)),
                program.parameter_count),
      counter_count_(kernel.counter_count),
      has_band_(kernel.band.has_value()),
      next_scratch_id_(static_cast<int>(program.buffers.size())) {
  const Register table = builder_.argument(kBuffers, address_of(DType::Int64));
  if (kernel.band) {
    counters_.push(kernel.band->loop.counter, first_task(), {});
    scratch_bytes_ = kernel.band->scratch_bytes;
  }
  int position = 0;
  for (const int id : signature_.buffers) {
    const loop::Buffer& buffer = program.buffers[id];
    if (buffer.kind == loop::Buffer::Kind::Row) {
      buffers_[id] = allocate(buffer.dtype, buffer.elements);
    } else if (buffer.kind == loop::Buffer::Kind::Band) {
      buffers_[id] = scratch_at(buffer.start, buffer.dtype);
    } else {
      buffers_[id] = load_address(table, position++, buffer.dtype);
    }
  }
  if (!signature_.faults.empty())
    fault_.emplace(builder_.constant({DType::Int32}, std::int64_t{0}));
}

Register Emitter::scratch_at(const Size& byte, DType dtype) {
  return retype(offset(builder_.argument(kScratch, address_of(DType::UInt8)), index(byte)), dtype);
}

Register Emitter::allocate(DType dtype, const Size& elements) {
  const Register address = scratch_at(scratch_bytes_, dtype);
  const std::int64_t line = target_.cache_line_bytes;
  scratch_bytes_ = scratch_bytes_ + ceil_divide(elements * byte_size(dtype), line) * line;
  return address;
}

int Emitter::new_scratch_buffer(DType dtype, const Size& elements) {
  buffers_[next_scratch_id_] = allocate(dtype, elements);
  return next_scratch_id_++;
}

void Emitter::forget_since(std::size_t count) {
  for (; known_in_order_.size() > count; known_in_order_.pop_back()) {
    known_.erase(known_in_order_.back());
  }
}

void Emitter::Guard::narrow(Register condition) {
  if (!condition) return;
  Register& part = condition.lanes() == 1 ? uniform : lanes;
  part = both(part, condition);
}

Register Emitter::address(const Term& direct_load) const {
  return offset(memory_of(direct_load), index(direct_load.offset()));
}

Register Emitter::holds(const Shape& conditions) const {
  Register signs;
  for (const Size& condition : conditions) {
    signs = signs ? signs | index(condition) : index(condition);
  }
  return signs ? signs >= 0 : signs;
}

Emitter::Access Emitter::locate(const Term& load) {
  Access access{memory_of(load), {}, guard_};
  if (!load.operands.empty()) {
    const Register indirect = value(load.operands[0]);
    access.guard.narrow(value(load.operands[1]));
    if (indirect.lanes() == 1) {
      access.address = offset(access.address, indirect);
    } else {
      access.offsets = indirect;
    }
  }
  const auto add_offsets = [&](Register more) {
    access.offsets = access.offsets ? access.offsets + convert(more, DType::Int64) : more;
  };
  if (const std::optional<Size> stride = counters_.lane_stride(load.offset())) {
    access.address = offset(access.address, index(load.offset()));
    if (*stride != 0 && (*stride != 1 || access.offsets)) add_offsets(counters_.ramp(*stride));
    access.is_uniform = *stride == 0 && !access.offsets;
  } else {
    add_offsets(counters_.each(load.offset()));
  }
  return access;
}

Register Emitter::read(const Term& load) {
  const auto [address, offsets, guard, is_uniform] = locate(load);
  const Register mask = both(guard.lanes, strip().mask);
  if (is_uniform)
    return vector_ir::load(address, 1, both(guard.uniform, guard.lanes ? any(mask) : Register{}));
  if (offsets && load.is_direct_load() && !mask && !guard.uniform) {
    const Size stride = counters_.lane_stride(load.offset()).value_or(0);
    if (const Register picked = load_apart(address, stride, strip().lanes, target_)) return picked;
  }
  if (offsets) return gather(address, offsets, both(guard.uniform, mask));
  const Register safe =
      guard.uniform ? select(guard.uniform, address, builder_.zeros(load.dtype)) : address;
  return vector_ir::load(safe, strip().lanes, mask);
}

void Emitter::write(const Term& place, Register value) {
  const Access access = locate(place);
  const Register mask = both(access.guard.lanes, strip().mask);
  const auto store = [&] {
    if (place.is_direct_load() && strip().lanes > 1 && (!mask || mask.lanes() > 1) &&
        byte_size(place.dtype) >= 4 && counters_.lane_stride(place.offset()) == Size(2)) {
      store_alternately(access.address, splat(value, strip().lanes), mask);
    } else if (access.offsets) {
      scatter(access.address, access.offsets, value, mask);
    } else if (access.is_uniform) {
      vector_ir::store(access.address, extract(value, 0));
    } else {
      vector_ir::store(access.address, splat(value, strip().lanes), mask);
    }
  };
  if (access.guard.uniform) {
    builder_.branch(access.guard.uniform, store);
  } else {
    store();
  }
}

void Emitter::commit(const loop::Store& store, Register value) {
  if (store.exact) value = finite_or_summed(*this, value, *store.exact);
  if (store.place) write(*store.place, value);
  if (store.result >= 0) set_result(store.result, value);
}

Register Emitter::value(const TermRef& term) {
  if (term->kind == Term::Kind::Result) return results_.at(term->id);
  if (const auto found = known_.find(term); found != known_.end()) return found->second;
  const Register computed = compute(*term);
  known_in_order_.push_back(term);
  return known_[term] = computed;
}

Register Emitter::compute(const Term& term) {
  switch (term.kind) {
    case Term::Kind::Constant: return builder_.constant({term.dtype}, term.number);
    case Term::Kind::Index: return convert(counters_.each(term.sizes[0]), DType::Int64);
    case Term::Kind::Load: return read(term);
    case Term::Kind::Guarded: return compute_guarded(term);
    default: break;
  }
  if (term.is(Primitive::Check)) return compute_check(term);
  std::vector<Register> operands;
  operands.reserve(term.operands.size());
  for (const TermRef& operand : term.operands) operands.push_back(value(operand));
  return math::compute(term.primitive, operands, term.dtype, target_);
}

Register Emitter::compute_guarded(const Term& term) {
  Guard own;
  Shape uniform;
  for (const Size& condition : term.sizes) {
    if (counters_.varies(condition)) {
      own.narrow(counters_.each(condition) >= 0);
    } else {
      uniform.push_back(condition);
    }
  }
  own.narrow(holds(uniform));

  const bool was_known = known_.contains(term.operands[0]);
  const Guard outer = guard_;
  const std::size_t known_before = known_in_order_.size();
  guard_.narrow(own.uniform);
  guard_.narrow(own.lanes);
  const Register inside = value(term.operands[0]);
  forget_since(known_before);
  guard_ = outer;
  // A load that is masked off has given zero already.
  const Term& outside = *term.operands[1];
  if (term.operands[0]->is_direct_load() && !was_known && outside.kind == Term::Kind::Constant &&
      !own.lanes && std::bit_cast<std::uint64_t>(as_double(outside.number)) == 0) {
    return inside;
  }
  return select(both(own.uniform, own.lanes), inside, value(term.operands[1]));
}

Register Emitter::compute_check(const Term& term) {
  Register failed = both(~value(term.operands[1]), guard_.lanes);
  if (failed.lanes() > 1) failed = any(both(failed, strip().mask));
  const auto position = std::ranges::find(signature_.faults, term.id) - signature_.faults.begin();
  if (fault_) fault_->set(select(both(failed, guard_.uniform), position + 1, fault_->get()));
  return value(term.operands[0]);
}

void Emitter::call(vector_ir::Function subroutine, std::span<const Register> addresses) {
  subroutine.name = prefix_ + subroutine.name;
  subroutine.is_subroutine = true;
  builder_.call(subroutine.name, {}, addresses);
  subroutines_.push_back(std::move(subroutine));
}

vector_ir::Function Emitter::finish(const std::string& name) && {
  if (fault_) vector_ir::store(builder_.argument(kFault, address_of(DType::Int32)), fault_->get());
  return std::move(builder_).finish(prefix_ + name);
}

}  // namespace firesteel::cpu
