// The values of a kernel's loop counters, and the index arithmetic on them.
#pragma once

#include <optional>
#include <vector>

#include "backends/vector_ir/builder.h"
#include "ir/size/size.h"

namespace firesteel::math {

// Consecutive values of one counter, side by side in a vector.
struct Strip {
  int lanes = 1;
  vector_ir::Register mask;  // The lanes within the loop's extent. Missing if all are.
  bool is_aligned = false;   // The first value is known to be a multiple of the lanes.
};

inline Strip aligned_strip(int lanes) { return {.lanes = lanes, .is_aligned = true}; }

class Counters {
 public:
  Counters(vector_ir::Builder& builder, vector_ir::Register parameters, int parameter_count);
  Counters(vector_ir::Builder& builder, std::vector<vector_ir::Register> parameters);

  // At most one counter at a time has more than one lane.
  void push(const Size& counter, vector_ir::Register first, const Strip& strip);
  void pop();
  const Strip& strip() const { return strip_; }

  // The int64 value in the first lane.
  vector_ir::Register first(const Size& size) const;
  // The same as int32 where that holds it.
  vector_ir::Register narrowest(const Size& size) const;
  // The value in each lane, as int32 where that holds it. It has one lane if all agree.
  vector_ir::Register each(const Size& size) const;
  bool varies(const Size& size) const;
  // The difference between neighbouring lanes, if that is the same for all.
  std::optional<Size> lane_stride(const Size& size) const;
  // 0, stride, 2 * stride, ...
  vector_ir::Register ramp(const Size& stride) const;

 private:
  struct Binding {
    Size counter;
    vector_ir::Register first;
    bool has_lanes;
  };

  int depth_of(std::uint64_t counters) const;
  vector_ir::Register evaluate(const Size& size, vector_ir::Type type) const;
  vector_ir::Register evaluate(const AtomRef& atom, vector_ir::Type type) const;

  vector_ir::Builder& builder_;
  std::vector<vector_ir::Register> parameters_;
  std::vector<Binding> bindings_;
  Size lane_counter_;
  Strip strip_;
};

}  // namespace firesteel::math
