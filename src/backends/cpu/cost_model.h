// What pays on a CPU: vectors want contiguous runs, threads want many tasks, and a trip through
// memory costs a few instructions.
#pragma once

#include <utility>

#include "backends/cost_model.h"
#include "backends/target/target.h"

namespace firesteel::cpu {

class CostModel : public firesteel::CostModel {
 public:
  explicit CostModel(Target target) : target_(std::move(target)) {}

  std::optional<Dot> dot_for(Factors factors) const override;
  int panel_width(const Size& columns, DType sums) const override;

  std::optional<int> winograd_side(const Shape& result, const Size& channels) const override;
  bool is_toom_cook_worthwhile(const Size& batch, const Size& blocks,
                               const Size& channels) const override;

  bool is_worth_pairing(const Size& rows, const Size& columns, const Size& depth) const override;
  int panel_width_for_pairs() const override;
  bool takes_groups_side_by_side(const Size& channels, const Size& filters) const override;

  std::int64_t price_of_saving(std::int64_t bytes, bool is_stored) const override;
  bool is_worth_reducing_again(std::int64_t elements, std::int64_t results) const override;

  bool is_worth_recomputing(const Recomputation& work) const override;
  bool is_worth_selecting_halves(const Size& length) const override;

  Axes order_of_results(Primitive primitive, int rank) const override;
  bool wants_contiguous_rows(const Size& columns_of_result) const override;
  bool wants_contiguous_channels(const Size& channels_in_a_group, bool is_depthwise) const override;
  bool wants_contiguous_table(const Size& table_elements,
                              const Size& result_elements) const override;
  bool wants_contiguous_bias(double query_step, double key_step) const override;
  bool wants_strided_heads(const Size& queries) const override;

  bool reduces_along_rows(double run, double across, double elements) const override;
  std::int64_t pieces_of_reduction(const loop::Kernel& reduction) const override;

  Objection object_to_merge(const loop::Kernel& host, const loop::Loops& inner,
                            const loop::Store& store) const override;
  bool is_worth_cutting_into_rows(const loop::Kernel& rows) const override;

  double gain_of_chain(const ChainFacts& chain) const override;
  bool is_worth_running_beside(const loop::Kernel& kernel) const override;

 private:
  Target target_;
};

}  // namespace firesteel::cpu
