// Writes the terms of one kernel as vector code. A generator chooses the loops and gives the
// counters their values; the same term then comes out scalar, contiguous, gathered or masked.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/math/counters.h"
#include "backends/target/target.h"
#include "backends/vector_ir/builder.h"
#include "ir/loop/kernel.h"

namespace firesteel::cpu {

using math::aligned_strip;
using math::Strip;

class Emitter {
 public:
  // Until it ends, a counter has a value. The terms computed meanwhile are then forgotten.
  class [[nodiscard]] Binding {
   public:
    Binding(Emitter& emitter, const Size& counter, vector_ir::Register first, const Strip& strip);
    Binding(const Binding&) = delete;
    Binding& operator=(const Binding&) = delete;
    ~Binding();

   private:
    Emitter& emitter_;
    std::size_t known_before_;
  };

  Emitter(const loop::Kernel& kernel, const loop::Program& program, const Target& target,
          std::string prefix);

  vector_ir::Builder& builder() { return builder_; }
  const Target& target() const { return target_; }
  const loop::Program& program() const { return program_; }
  // The tasks of one call. A kernel of a chain is given one band instead, and does all of that.
  bool has_band() const { return has_band_; }
  vector_ir::Register first_task() { return builder_.argument(2, {}); }
  vector_ir::Register task_limit() { return builder_.argument(3, {}); }

  loop::Loop new_loop(const Size& extent) {
    return {Size::counter(counter_count_++, extent), extent};
  }
  Binding bind(const Size& counter, vector_ir::Register first, const Strip& strip = {}) {
    return {*this, counter, first, strip};
  }
  const Strip& strip() const { return counters_.strip(); }
  bool varies(const Size& size) const { return counters_.varies(size); }

  // A buffer in the thread's own memory. It must be asked for outside every loop.
  int new_scratch_buffer(DType dtype, const Size& elements);
  vector_ir::Register scratch(DType dtype, const Size& elements) {
    return buffer(new_scratch_buffer(dtype, elements));
  }
  vector_ir::Register buffer(int id) const { return buffers_.at(id); }
  // The load's buffer as its own dtype, which may be words that hold the buffer's elements.
  vector_ir::Register memory_of(const loop::Term& load) const {
    return retype(buffer(load.id), load.dtype);
  }
  const Size& scratch_bytes() const { return scratch_bytes_; }

  // These two are of the strip's first lane.
  vector_ir::Register index(const Size& size) const { return counters_.first(size); }
  vector_ir::Register address(const loop::Term& direct_load) const;
  // Whether none of the conditions is negative; missing if there are none.
  vector_ir::Register holds(const Shape& conditions) const;

  // It has one lane if it is the same in all.
  vector_ir::Register value(const loop::TermRef& term);
  vector_ir::Register wide_value(const loop::TermRef& term) {
    return splat(value(term), strip().lanes);
  }
  vector_ir::Register read(const loop::Term& load);
  void write(const loop::Term& place, vector_ir::Register value);
  void set_result(int id, vector_ir::Register value) { results_[id] = value; }
  // Writes `value` to the store's place and result, where it has them.
  void commit(const loop::Store& store, vector_ir::Register value);

  // What the kernel reports, whatever its checks have found.
  void set_fault(vector_ir::Register fault) { fault_.emplace(fault); }

  void call(vector_ir::Function subroutine, std::span<const vector_ir::Register> addresses);
  std::vector<vector_ir::Function> take_subroutines() { return std::move(subroutines_); }
  vector_ir::Function finish(const std::string& name) &&;

 private:
  // Where memory may be touched. Either part may be missing.
  struct Guard {
    vector_ir::Register uniform;
    vector_ir::Register lanes;

    void narrow(vector_ir::Register condition);
  };
  struct Access {
    vector_ir::Register address;
    vector_ir::Register offsets;  // Missing if the lanes are contiguous, or all alike.
    Guard guard;
    bool is_uniform = false;
  };

  vector_ir::Register scratch_at(const Size& byte, DType dtype);
  vector_ir::Register allocate(DType dtype, const Size& elements);
  Access locate(const loop::Term& load);
  vector_ir::Register compute(const loop::Term& term);
  vector_ir::Register compute_guarded(const loop::Term& term);
  vector_ir::Register compute_check(const loop::Term& term);
  void forget_since(std::size_t count);

  const loop::Program& program_;
  const Target& target_;
  std::string prefix_;
  std::vector<vector_ir::Function> subroutines_;
  loop::Signature signature_;
  vector_ir::Builder builder_;
  math::Counters counters_;
  int counter_count_;
  bool has_band_;

  std::unordered_map<int, vector_ir::Register> buffers_;
  int next_scratch_id_;
  Size scratch_bytes_;
  std::unordered_map<int, vector_ir::Register> results_;
  std::unordered_map<loop::TermRef, vector_ir::Register> known_;
  std::vector<loop::TermRef> known_in_order_;
  Guard guard_;
  std::optional<vector_ir::Variable> fault_;
};

}  // namespace firesteel::cpu
