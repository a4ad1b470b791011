// Writes the code of one thread of a grid. Index arithmetic stays symbolic, in the thread's and the
// block's numbers and in loop counters, so that Size proves alignments and bounds, cancels
// divisions and leaves the constant part of an address to the instruction.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cuda/emit/ptx.h"
#include "backends/math/counters.h"
#include "ir/loop/kernel.h"

namespace firesteel::cuda {

// Where a thread is in a kernel's loops.
struct Coordinates {
  std::vector<std::pair<Size, Size>> values;  // Of the kernel's counters.
  int lanes = 1;                              // With more, one value holds `lane_symbol`.
  Register is_inside;                         // Missing if it always is.

  Size resolve(const Size& size) const { return substitute(size, loop::replacing(values)); }
};

// Counts the lanes of a pack.
Size lane_symbol(int lanes);
// How many packs there are in these loops, if the last is taken `lanes` at a time.
Size packs_in(const loop::Loops& loops, int lanes);

class Emitter {
 public:
  Emitter(vector_ir::Builder& builder, Pack parameters, std::vector<int> faults, const Size& blocks,
          int threads);

  vector_ir::Builder& builder() { return builder_; }
  int threads() const { return threads_; }
  const Size& thread() const { return thread_; }
  const Size& block() const { return block_; }

  // A symbol for a number in [0, extent). It may be used wherever the register may.
  Size name(Register value, const Size& extent);
  // As int32 where that holds it.
  Register index(const Size& size) const { return counters_.narrowest(size); }
  Register wide_index(const Size& size) const { return convert(index(size), DType::Int64); }
  // These two are missing if they always hold.
  Register is_nonnegative(const Size& size);
  Register is_below(const Size& size, const Size& limit) {
    return is_nonnegative(limit - size - 1);
  }

  void repeat(const Size& count, const std::function<void(const Size&)>& body);
  void when(Register guard, const std::function<void()>& body);
  // Adds the `position`th pack of `loops` to `outer`.
  Coordinates locate(Coordinates outer, const loop::Loops& loops, const Size& position,
                     int lanes = 1);

  // The buffer starts `origin` bytes after `start`.
  void place_buffer(int id, Register start, const Size& origin = 0);
  Address address(int buffer, DType dtype, const Size& element) const;

  // Offsets in the block's shared memory, as on a stack.
  int reserve_shared(int bytes);
  void release_shared(int from) { shared_in_use_ = from; }
  Register shared_start() const { return shared_start_; }
  Address shared(const Size& offset) const { return displaced(shared_start_, offset, 1); }
  int shared_bytes() const { return shared_bytes_; }

  // For a kernel that is better off with fewer blocks at a time than with a spill.
  void take_all_registers() { takes_all_registers_ = true; }
  bool takes_all_registers() const { return takes_all_registers_; }

  void raise_if(Register failed, int fault);
  // The position of a fault in the signature, plus one, or 0. Missing if there can be none.
  Register fault() const { return fault_ ? fault_->get() : Register{}; }

 private:
  Address displaced(Register start, const Size& elements, int element_bytes) const;
  Size named_if_divided(const Size& size, const Size& extent);

  vector_ir::Builder& builder_;
  math::Counters counters_;
  int symbol_count_ = 0;
  int threads_;
  Size thread_;
  Size block_;
  Register shared_start_;
  int shared_in_use_ = 0;
  int shared_bytes_ = 0;
  bool takes_all_registers_ = false;
  std::map<int, std::pair<Register, Size>> buffers_;
  std::vector<int> faults_;
  std::optional<vector_ir::Variable> fault_;
};

}  // namespace firesteel::cuda
