// One head's keys and values in bfloat16, for attention whose two products take a dot instruction.
// That sums pairs: neighbours in depth for the scores, and neighbouring keys for the results.
#pragma once

#include "backends/cpu/attention/query_panel.h"

namespace firesteel::cpu {

class RoundedHead {
 public:
  // It must be made outside every loop. `adds` is as for the product with the values.
  RoundedHead(Emitter& emitter, const loop::Attention& form, const QueryPanel& panel, bool adds);

  // It must be called again when the head has changed.
  void refresh() const;
  // Turns the first rows of one of the panel's matrices into half as many rows of pairs, in place.
  void pair_rows(vector_ir::Register matrix, vector_ir::Register rows) const;

  // Both take a matrix of pairs. `keys` starts at an even key.
  void score(const Span& keys, const std::optional<Size>& key_count, vector_ir::Register queries,
             vector_ir::Register scores) const;
  void weigh_values(const Span& keys, vector_ir::Register weights,
                    vector_ir::Register results) const;

 private:
  Emitter& emitter_;
  const loop::Attention& form_;
  const QueryPanel& panel_;
  loop::Loop depth_pair_;
  loop::Loop key_pair_;
  loop::TermRef keys_;    // By key and depth.
  loop::TermRef values_;  // The first of each pair, by pair of keys and width.
  PanelProduct by_keys_;
  PanelProduct by_values_;
};

}  // namespace firesteel::cpu
