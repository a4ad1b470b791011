// torch.nn.attention.flex_attention, for Recorder::flex_attention. That gives the result, and the
// logarithm to base 2 of each softmax's denominator.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "frontends/aten/recorder.h"

namespace firesteel::aten {

struct FlexAttention {
  // Some blocks of keys for each block of queries: the first `counts` entries of its row.
  struct BlockList {
    Tensor counts;   // [batch, heads, blocks of queries]
    Tensor indices;  // The same with a last axis for the entries.
  };
  // Makes the calls of a function, on tensors without axes, and gives its result.
  using Function = std::function<Argument(const std::vector<Tensor>& arguments)>;

  Tensor query;  // [batch, heads, queries, depth]
  Tensor key;    // Heads of the query may share one of these, and so may the batch.
  Tensor value;
  BlockList partial;
  std::optional<BlockList> full;
  std::int64_t queries_in_a_block;
  std::int64_t keys_in_a_block;
  Argument scale;
  // As in eager, the score is at least a float32 and the positions are int64.
  Function score_mod;  // Of the score, and the batch, head, query and key that it belongs to.
  Function mask_mod;   // Of the four positions.
  // Without this the second result is right too, but takes a kernel of its own.
  bool needs_log_total = false;
  std::vector<Expected> expected;  // Empty, or one for each result.
  std::string_view source;
};

}  // namespace firesteel::aten
