// Writes the terms of one kernel as vector code. A generator chooses the loops and gives the
// counters their values; the same term then comes out scalar, contiguous, gathered or masked.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "code/builder.h"
#include "cpu/counters.h"
#include "loop/kernel.h"
#include "target/target.h"

namespace firesteel::cpu {

class Emitter {
 public:
  // Until it ends, a counter has a value. The terms computed meanwhile are then forgotten.
  class [[nodiscard]] Binding {
   public:
    Binding(Emitter& emitter, const Size& counter, code::Register first, const Strip& strip);
    Binding(const Binding&) = delete;
    Binding& operator=(const Binding&) = delete;
    ~Binding();

   private:
    Emitter& emitter_;
    std::size_t known_before_;
  };

  Emitter(const loop::Kernel& kernel, const loop::Program& program, const Target& target,
          std::string prefix);

  code::Builder& builder() { return builder_; }
  const Target& target() const { return target_; }
  const loop::Program& program() const { return program_; }
  // The tasks of one call.
  code::Register first_task() { return builder_.argument(2, {}); }
  code::Register task_limit() { return builder_.argument(3, {}); }

  loop::Loop new_loop(const Size& extent) {
    return {Size::counter(counter_count_++, extent), extent};
  }
  Binding bind(const Size& counter, code::Register first, const Strip& strip = {}) {
    return {*this, counter, first, strip};
  }
  const Strip& strip() const { return counters_.strip(); }
  bool varies(const Size& size) const { return counters_.varies(size); }

  // A buffer in the thread's own memory. It must be asked for outside every loop.
  int new_scratch_buffer(DType dtype, const Size& elements);
  code::Register scratch(DType dtype, const Size& elements) {
    return buffer(new_scratch_buffer(dtype, elements));
  }
  code::Register buffer(int id) const { return buffers_.at(id); }
  const Size& scratch_bytes() const { return scratch_bytes_; }

  // These two are of the strip's first lane.
  code::Register index(const Size& size) const { return counters_.first(size); }
  code::Register address(const loop::Term& direct_load) const;
  // Whether none of the conditions is negative; missing if there are none.
  code::Register holds(const Shape& conditions) const;

  // It has one lane if it is the same in all.
  code::Register value(const loop::TermRef& term);
  code::Register wide_value(const loop::TermRef& term) { return splat(value(term), strip().lanes); }
  code::Register read(const loop::Term& load);
  void write(const loop::Term& place, code::Register value);
  void set_result(int id, code::Register value) { results_[id] = value; }
  // Writes `value` to the store's place and result, where it has them.
  void commit(const loop::Store& store, code::Register value);

  void call(code::Function subroutine, std::span<const code::Register> addresses);
  std::vector<code::Function> take_subroutines() { return std::move(subroutines_); }
  code::Function finish(const std::string& name) &&;

 private:
  // Where memory may be touched. Either part may be missing.
  struct Guard {
    code::Register uniform;
    code::Register lanes;

    void narrow(code::Register condition);
  };
  struct Access {
    code::Register address;
    code::Register offsets;  // Missing if the lanes are contiguous, or all alike.
    Guard guard;
    bool is_uniform = false;
  };

  code::Register allocate(DType dtype, const Size& elements);
  Access locate(const loop::Term& load);
  code::Register compute(const loop::Term& term);
  code::Register compute_guarded(const loop::Term& term);
  code::Register compute_check(const loop::Term& term);
  void forget_since(std::size_t count);

  const loop::Program& program_;
  const Target& target_;
  std::string prefix_;
  std::vector<code::Function> subroutines_;
  loop::Signature signature_;
  code::Builder builder_;
  Counters counters_;
  int counter_count_;

  std::unordered_map<int, code::Register> buffers_;
  int next_scratch_id_;
  Size scratch_bytes_;
  std::unordered_map<int, code::Register> results_;
  std::unordered_map<loop::TermRef, code::Register> known_;
  std::vector<loop::TermRef> known_in_order_;
  Guard guard_;
  std::optional<code::Variable> fault_;
};

}  // namespace firesteel::cpu
