// Tests that Python's objects are as they were when a call was captured, and collects its inputs.
//
// It is a straight program over registers, which hold objects. Each step looks inside the object of
// one register, and either compares what it finds or loads that into a later register.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "bindings.h"
#include "ir/size/size.h"
#include "support/dtype.h"

namespace firesteel::python {

// What to do with an object that a step finds.
enum class Expect : std::uint8_t {
  Constant,   // It equals `payload`, and has its type.
  EmptyDict,  // It is empty, and has the type `payload`.
  Load,       // It has the type `payload`. It goes into the register `index`.
  Same,       // It is the object in the register `index`.
  Integer,    // It is an int, with the value of the size `payload`.
  Anything,
};

enum class Look : std::uint8_t {
  Names,       // At those entries of a dict whose keys are in the set `operand`, if any.
  Attributes,  // Likewise at an object's own dict.
  Items,       // At all entries of a dict, in order.
  Elements,    // At all of a list or a tuple.
  Result,      // At what the function `operand` gives for the object.
};

class Guards {
 public:
  // The first registers get the roots of each call, and the next ones hold `pinned`.
  Guards(int root_count, std::vector<nb::object> pinned, int symbol_count);

  // Each entry is a tuple of key, Expect, payload and index.
  void add_step(Look look, int source, nb::object operand, const nb::list& entries);
  // `gpu` is -1 for the CPU.
  void add_tensor(int source, int gpu, DType dtype, const Shape& shape, const Shape& strides);
  void add_condition(Size holds) { conditions_.push_back(std::move(holds)); }
  // No two of `distinct` may hold one object.
  void finish(std::vector<int> distinct, std::vector<int> collected);

  // The collected objects and then the symbols' values, or None if something has changed.
  nb::object match(const nb::tuple& roots);
  // The register in which the last failed match found a change, or -1.
  int changed_register() const { return changed_register_; }
  // For Python's collector: a model may hold its compiled forward, whose guards hold that in turn.
  int traverse(visitproc visit, void* arg) const;

 private:
  struct Entry {
    nb::object key;
    nb::object payload;
    PyObject* found = nullptr;  // Valid while the dict keeps its step's version.
    std::int32_t position = 0;  // Where the key lay when it was last seen.
    std::int32_t index : 24;
    Expect expect : 8;
  };
  struct Step {
    nb::object operand;
    std::uint64_t version = 0;  // Of the dict, when it last passed.
    // A dict that has gained or lost a key has another size, or another last key.
    nb::object last_key;
    std::int32_t last_position = 0;
    std::int32_t size = -1;
    std::int32_t source;
    std::int32_t first_entry;
    std::int32_t entry_count;
    std::int32_t varying_count;  // Up to the last entry that can fail while the dict is unchanged.
    Look look;
  };
  struct TensorStep {
    int source;
    int gpu;
    DType dtype;
    int rank;
    int first_extent;  // Its sizes, and then its strides.
  };
  struct Run;

  // Notes that the walk reads there, and fetches what the last one read some time later.
  void touch(const void* address, int offset, Run& run);
  bool holds(Run& run);
  bool take(Step& step, Run& run);
  bool take_dict(Step& step, PyObject* dict, Run& run);
  bool take_names(Step& step, PyObject* dict, Run& run);
  bool find_names(Step& step, PyObject* dict);
  bool take_items(const Step& step, PyObject* dict, Run& run);
  bool take_elements(const Step& step, PyObject* sequence, Run& run);
  bool accept(const Entry& entry, PyObject* found, Run& run);
  bool fits(const TensorStep& step, Run& run);
  bool are_distinct(const Run& run) const;
  // An extent is a constant, or below zero the complement of a position in `sizes_`.
  std::int64_t add_extent(const Size& size);

  int register_count_;
  int symbol_count_;
  std::vector<nb::object> pinned_;
  std::vector<Step> steps_;
  std::vector<Entry> entries_;
  std::vector<TensorStep> tensors_;
  std::vector<std::int64_t> extents_;
  std::vector<Size> sizes_;
  std::vector<Size> conditions_;
  std::vector<int> distinct_;
  std::vector<int> collected_;
  // What the last match has read. A model's call drives it all out of the caches, and a walk
  // would then wait for memory at each object.
  std::vector<const void*> footprint_;
  int changed_register_ = -1;
};

// Equal in value and type, all the way down. A NaN equals itself, and 0.0 differs from -0.0.
bool is_same_constant(nb::handle a, nb::handle b);

}  // namespace firesteel::python
