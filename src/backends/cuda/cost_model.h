// What pays on a GPU. Arithmetic is cheap there, and trips through memory and launches are dear.
#pragma once

#include "backends/cost_model.h"
#include "backends/cuda/device.h"

namespace firesteel::cuda {

class CostModel final : public firesteel::CostModel {
 public:
  explicit CostModel(const Device& device) : device_(device) {}

  std::optional<Dot> dot_for(Factors factors) const override;
  int panel_width(const Size& /*columns*/, DType /*sums*/) const override { return 1; }
  bool reads_halves() const override { return true; }
  bool wants_panels() const override { return false; }
  int alignment_of_origins() const override { return kWidestAccess; }

  std::optional<int> winograd_side(const Shape& /*result*/,
                                   const Size& /*channels*/) const override {
    return std::nullopt;
  }
  bool is_toom_cook_worthwhile(const Size& /*batch*/, const Size& /*blocks*/,
                               const Size& /*channels*/) const override {
    return false;
  }

  std::int64_t price_of_saving(std::int64_t bytes, bool is_stored) const override;
  bool is_worth_reducing_again(std::int64_t elements, std::int64_t results) const override;

  bool is_worth_recomputing(const Recomputation& work) const override;
  bool is_worth_selecting_halves(const Size& length) const override;

  Axes order_of_results(Primitive primitive, int rank) const override;
  bool wants_contiguous_rows(const Size& /*columns_of_result*/) const override { return false; }
  bool wants_contiguous_channels(const Size& channels_in_a_group, bool is_depthwise) const override;
  bool wants_contiguous_table(const Size& table_elements,
                              const Size& result_elements) const override;
  bool wants_contiguous_bias(double /*query_step*/, double /*key_step*/) const override {
    return false;
  }
  bool wants_strided_heads(const Size& /*queries*/) const override { return true; }

  bool reduces_along_rows(double run, double across, double elements) const override;
  std::int64_t pieces_of_reduction(const loop::Kernel& reduction) const override;

  Objection object_to_merge(const loop::Kernel& host, const loop::Loops& inner,
                            const loop::Store& store) const override;
  bool is_worth_cutting_into_rows(const loop::Kernel& rows) const override;

 private:
  Device device_;
};

}  // namespace firesteel::cuda
