// One head's keys or values. Where heads lie side by side, a head's rows are thousands of bytes
// apart and crowd into a few sets of the cache. If enough panels of queries read them, each thread
// first copies them close together.
#pragma once

#include "backends/cpu/emit/emitter.h"

namespace firesteel::cpu {

class HeadCopy {
 public:
  // From row to row of a copy: an odd number of cache lines, which reaches every set.
  static Size pitch_for(const Size& columns, DType dtype, const Target& target);
  static bool brings_rows_closer(const loop::TermRef& original, const loop::Loop& row,
                                 const loop::Loop& column, const Target& target);

  // It must be made outside every loop. Unless it `copies`, it stands for the original.
  HeadCopy(Emitter& emitter, loop::TermRef original, loop::Loop row, loop::Loop column,
           bool copies);

  // What to read instead of the original.
  const loop::TermRef& term() const { return copy_ ? copy_ : original_; }
  // It must be called again when the head has changed.
  void refresh() const;

 private:
  Emitter& emitter_;
  loop::TermRef original_;
  loop::Loop row_;
  loop::Loop column_;
  loop::TermRef copy_;
};

}  // namespace firesteel::cpu
