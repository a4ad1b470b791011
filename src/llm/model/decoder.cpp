#include "llm/model/decoder.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "support/text.h"

namespace firesteel::llm {
namespace {

// A sequence with few tokens in a step has too few heads for all threads, so its keys are cut up.
// The cuts do not depend on the threads or on other sequences, and so neither does the result.
constexpr int kKeysInAPart = 8 * paged::kBlockKeys;

// With rounded weights, float16 keys and values add little to the error.
bool has_half_cache(const Network& network) { return !network.manifest().quantize.empty(); }

// Unlike an Allocation it may be far larger than the memory that is free.
std::shared_ptr<std::byte> reserve_memory(std::int64_t bytes) {
  void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    fail(ErrorKind::OutOfMemory, "cannot reserve {} bytes for the cache. Lower cache_tokens",
         bytes);
  }
  madvise(start, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(start), [bytes](std::byte* memory) { munmap(memory, bytes); }};
}

}  // namespace

std::int64_t bytes_of_a_page(const Network& network) {
  const paged::Layer& last = network.layers().back();
  return (last.offset + (last.key_heads * last.head_elements())) *
         byte_size(has_half_cache(network) ? DType::Float16 : DType::Float32);
}

Decoder::Decoder(std::unique_ptr<Network> network, int page_count)
    : network_(std::move(network)),
      page_bytes_(bytes_of_a_page(*network_)),
      cache_(reserve_memory(page_bytes_ * page_count)) {}

std::span<float> Decoder::logits(int first_row, int rows) const {
  const std::size_t count = vocabulary_size();
  return {reinterpret_cast<float*>(logits_.data()) + (first_row * count), rows * count};
}

void Decoder::add_tiles(const Slice& slice, int first_row) {
  const auto count = static_cast<int>(slice.tokens.size());
  const bool is_single = count <= paged::kTileTokens;
  std::vector<paged::Tile>& tiles = is_single && !slice.is_shared ? late_tiles_ : early_tiles_;
  for (int done = 0; done < count; done += paged::kTileTokens) {
    const int tokens = std::min(count - done, paged::kTileTokens);
    const int limit = slice.position + done + tokens;
    const int parts = is_single ? (limit + kKeysInAPart - 1) / kKeysInAPart : 1;
    for (int part = 0; part < parts; ++part) {
      tiles.push_back({.pages = slice.pages,
                       .first_row = first_row + done,
                       .tokens = tokens,
                       .position = slice.position + done,
                       .first_key = part * kKeysInAPart,
                       .key_limit = part + 1 == parts ? limit : (part + 1) * kKeysInAPart,
                       .part = part,
                       .parts = parts,
                       .first_partial = partial_tokens_});
    }
    if (parts > 1) partial_tokens_ += parts * tokens;
    scores_ += std::int64_t{tokens} * limit;
  }
}

void Decoder::run(std::span<const Slice> slices) {
  for (std::vector<std::int64_t>* list : {&tokens_, &positions_, &rows_}) list->clear();
  early_tiles_.clear();
  late_tiles_.clear();
  scores_ = partial_tokens_ = 0;
  for (const Slice& slice : slices) {
    add_tiles(slice, static_cast<int>(tokens_.size()));
    for (int i = 0; i < std::ssize(slice.tokens); ++i) {
      if (i + slice.wanted >= std::ssize(slice.tokens)) rows_.push_back(std::ssize(tokens_));
      // A draft model may lack the last few tokens of the vocabulary.
      tokens_.push_back(std::min(slice.tokens[i], vocabulary_size() - 1));
      positions_.push_back(slice.position + i);
    }
  }
  if (rows_.empty()) rows_.push_back(0);

  const auto early_count = static_cast<int>(early_tiles_.size());
  std::vector<paged::Tile>& tiles = early_tiles_;
  tiles.insert(tiles.end(), late_tiles_.begin(), late_tiles_.end());
  for (const paged::Layer& layer : network_->layers()) {
    partials_.resize(
        std::max<std::size_t>(partials_.size(), partial_tokens_ * layer.partial_floats()));
    arrivals_.resize(std::max<std::size_t>(arrivals_.size(), tiles.size() * layer.key_heads));
  }
  std::ranges::fill(arrivals_, 0);  // A step that failed may have left some.
  const std::int64_t bytes = std::ssize(rows_) * vocabulary_size() * byte_size(DType::Float32);
  if (logits_.bytes() < bytes) logits_ = runtime::Allocation(bytes);

  const paged::Step step{.cache = cache_.get(),
                         .page_bytes = page_bytes_,
                         .is_half = has_half_cache(*network_),
                         .vector_bytes = network_->vector_bytes(),
                         .tiles = tiles.data(),
                         .early_tiles = early_count,
                         .tile_count = static_cast<int>(tiles.size()),
                         .partials = partials_.data(),
                         .arrivals = arrivals_.data()};
  network_->run(std::array{std::span(tokens_), std::span(positions_), std::span(rows_)},
                logits(0, 1).data(), std::ssize(rows_), &step,
                {early_count, step.tile_count, scores_});
}

}  // namespace firesteel::llm
