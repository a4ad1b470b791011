// A causal model with the memory of its pages. Which sequence has which pages is not its concern.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "llm/model/network.h"

namespace firesteel::llm {

// What a step computes of one sequence.
struct Slice {
  std::span<const std::int32_t> tokens;
  int position;               // Of the first token. The pages hold all before it.
  const std::int32_t* pages;  // Enough for the last token.
  int wanted;                 // How many of the last tokens' logits.
  bool is_shared = false;     // Whether another slice of the step may read these tokens' pages.
};

// For all layers.
std::int64_t bytes_of_a_page(const Network& network);

class Decoder {
 public:
  // The memory of a page is taken when it is first written.
  Decoder(std::unique_ptr<Network> network, int page_count);

  int vocabulary_size() const { return network_->manifest().vocabulary_size; }

  void run(std::span<const Slice> slices);
  // The wanted rows of the last run count on from slice to slice.
  std::span<float> logits(int first_row, int rows) const;

 private:
  void add_tiles(const Slice& slice, int first_row);

  std::unique_ptr<Network> network_;
  std::int64_t page_bytes_;
  std::shared_ptr<std::byte> cache_;
  runtime::Allocation logits_;

  std::vector<std::int64_t> tokens_;
  std::vector<std::int64_t> positions_;
  std::vector<std::int64_t> rows_;
  std::vector<paged::Tile> early_tiles_;
  std::vector<paged::Tile> late_tiles_;
  std::int64_t scores_ = 0;
  int partial_tokens_ = 0;
  std::vector<float> partials_;
  std::vector<int> arrivals_;
};

}  // namespace firesteel::llm
