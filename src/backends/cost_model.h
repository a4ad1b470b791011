// What the passes ask a back end. They know what is allowed, and it knows what pays: any answers
// give a right program, though sums may be added up in another order.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ir/graph/dot.h"
#include "ir/graph/graph.h"
#include "ir/loop/kernel.h"

namespace firesteel {

// Why two kernels stay apart, if they do, in words for the user. "This kernel" in it is the one
// that would take the other in.
using Objection = std::optional<std::string_view>;

struct ChainFacts;

class CostModel {
 public:
  CostModel() = default;
  CostModel(const CostModel&) = delete;
  CostModel& operator=(const CostModel&) = delete;
  virtual ~CostModel();

  // Number formats.

  // The best instruction for such factors. Only for bfloat16 may there be none.
  virtual std::optional<Dot> dot_for(Factors factors) const = 0;
  // How many of a product's columns lie side by side in its packed weights.
  virtual int panel_width(const Size& columns, DType sums) const = 0;
  // Whether products and attention read 16-bit floats as they are, wherever float32 ones are
  // widened from them.
  virtual bool reads_halves() const { return false; }
  // Whether frozen weights are wanted in panels.
  virtual bool wants_panels() const { return true; }

  // Algorithms.

  // The side of the blocks in which Winograd's method should compute a 3 x 3 convolution with this
  // result, 2 or 4, if it should. `channels` is the smaller of the image's and the result's.
  virtual std::optional<int> winograd_side(const Shape& result, const Size& channels) const = 0;
  // Likewise for Toom-Cook's method along a signal, which makes `blocks` blocks of each.
  virtual bool is_toom_cook_worthwhile(const Size& batch, const Size& blocks,
                                       const Size& channels) const = 0;

  // Whether a product of float32 with frozen weights should trade multiplications for additions.
  virtual bool is_worth_pairing(const Size& /*rows*/, const Size& /*columns*/,
                                const Size& /*depth*/) const {
    return false;
  }
  // As panel_width, for weights that are worth pairing with many rows.
  virtual int panel_width_for_pairs() const { return 1; }
  // Whether a convolution with so many channels and filters in each group takes the groups side by
  // side, as a depthwise one does. Its weights then lie by taps, channels and filters.
  virtual bool takes_groups_side_by_side(const Size& /*channels*/, const Size& /*filters*/) const {
    return false;
  }

  // Training.

  // The price of keeping a value for the backward pass, on a scale where 1 is next to nothing.
  // `is_stored` says that the forward pass writes it to memory anyway.
  virtual std::int64_t price_of_saving(std::int64_t bytes, bool is_stored) const = 0;
  // Whether the backward pass may do better to repeat this reduction than to keep its result.
  virtual bool is_worth_reducing_again(std::int64_t elements, std::int64_t results) const = 0;

  // Storage.

  // What each reader of a value would do if it were not stored.
  struct Recomputation {
    int cost;          // As in the table of primitives.
    int streams;       // Loads that are not broadcast, counted up to 2.
    bool is_repeated;  // One reader asks for an element many times.
  };
  virtual bool is_worth_recomputing(const Recomputation& work) const = 0;
  // Whether readers of two joined runs of `length` elements may choose between them as they go.
  virtual bool is_worth_selecting_halves(const Size& length) const = 0;

  // Layouts. An operand that is not as it is wanted is copied.

  // The axes of the results of a matmul, convolution, attention or its gradient, slowest first.
  virtual Axes order_of_results(Primitive primitive, int rank) const = 0;
  // Whether the rows of a matmul's left operand should be contiguous.
  virtual bool wants_contiguous_rows(const Size& columns_of_result) const = 0;
  // Whether the channels of a convolution's image should be.
  virtual bool wants_contiguous_channels(const Size& channels_in_a_group,
                                         bool is_depthwise) const = 0;
  // Whether a gather's table should be, along the axis that its reader's innermost loop follows.
  virtual bool wants_contiguous_table(const Size& table_elements,
                                      const Size& result_elements) const = 0;
  // Whether the queries of an attention's bias should be, given how many elements apart they lie
  // now, and its keys.
  virtual bool wants_contiguous_bias(double query_step, double key_step) const = 0;
  // Whether an attention's keys and values should be matrices with strides, not just any view.
  virtual bool wants_strided_heads(const Size& queries) const = 0;
  // The bytes by a multiple of which a kernel's buffer may be shifted (loop::Kernel::origins).
  virtual int alignment_of_origins() const { return 1; }

  // Reductions.

  // Where a reduction's operand is contiguous, it has a `run` of reduced elements, and then an axis
  // of length `across` that is kept. Answers loop::Nest::along_rows.
  virtual bool reduces_along_rows(double run, double across, double elements) const = 0;
  // Into how many pieces an unfused reduction is cut, which are reduced apart and then together.
  virtual std::int64_t pieces_of_reduction(const loop::Kernel& reduction) const = 0;

  // Fusion.

  // Against a merge that is allowed: each iteration of `host` would also run `store` over `inner`.
  virtual Objection object_to_merge(const loop::Kernel& host, const loop::Loops& inner,
                                    const loop::Store& store) const = 0;
  // Whether a map may become `rows`, with its last loops as a pass, so that a reduction can join.
  virtual bool is_worth_cutting_into_rows(const loop::Kernel& rows) const = 0;

  // Kernels in company.

  // How many cycles it saves to run kernels band by band. A device without threads of its own says
  // 0.
  virtual double gain_of_chain(const ChainFacts& /*chain*/) const { return 0; }
  // Whether the kernel is so short that it should share its barrier with independent ones.
  virtual bool is_worth_running_beside(const loop::Kernel& /*kernel*/) const { return false; }
};

}  // namespace firesteel
