// The keys that attention in blocks computes with: those of the blocks that some of a task's
// queries see. Neighbouring blocks join into runs.
#pragma once

#include <functional>

#include "backends/cpu/emit/loops.h"

namespace firesteel::cpu {

class ListedKeys {
 public:
  // Whether any of the task's queries sees the key whose counter is bound.
  using IsSeen = std::function<vector_ir::Register()>;

  // It must be made outside every loop. Each run starts at a multiple of `alignment`.
  ListedKeys(Emitter& emitter, const loop::Attention& form, loop::Loop query,
             std::int64_t alignment);

  // Lists the runs for these queries. Keys at the ends of a partial block that none sees are left
  // out, which for a diagonal is up to half of the block.
  void find(const Span& queries, const IsSeen& is_seen) const;
  void for_each_run(const std::function<void(const Span& keys)>& body) const;
  // Whether the mask has a say in any of these scores.
  vector_ir::Register needs_mask(const Span& queries, const Span& keys) const;

 private:
  // Runs `body` with the kind of each block that these meet.
  void for_each_kind(const Span& queries, const Span& keys,
                     const std::function<void(vector_ir::Register)>& body) const;
  Span without_hidden_ends(const Span& keys, const IsSeen& is_seen) const;
  void append(const Span& keys) const;

  Emitter& emitter_;
  const loop::Attention::Blocks& blocks_;
  loop::Loop query_;
  loop::Loop key_;
  std::int64_t alignment_;
  vector_ir::Register ends_;  // The first key of each run, and its limit.
  vector_ir::Variable count_;
};

// Writes the logarithm of exp(shift) * total for the bound queries, if it is wanted.
void write_log_total(Emitter& emitter, const loop::Attention& form, vector_ir::Register shift,
                     vector_ir::Register total);

}  // namespace firesteel::cpu
