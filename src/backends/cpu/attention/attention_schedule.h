// Attention's three strategies. Each is described in the source of its name, which emits it.
#pragma once

#include <string_view>
#include <vector>

#include "backends/cpu/emit/loops.h"
#include "backends/cpu/product/register_tile.h"

namespace firesteel::cpu {

struct AttentionSchedule {
  static constexpr std::string_view kStrategy = "attention";

  int query_vectors = 0;  // The width of a panel.
  std::int64_t key_block = 0;
  bool copies_keys = false;  // See head_copy.h.
  bool copies_values = false;
  bool scores_inline = false;  // Without calling a register tile.

  void for_each_setting(const auto& visit) {
    visit("query_vectors", query_vectors);
    visit("key_block", key_block);
    visit("copies_keys", copies_keys);
    visit("copies_values", copies_values);
    visit("scores_inline", scores_inline);
  }
};

AttentionSchedule choose_attention(const Problem& problem);
std::vector<AttentionSchedule> neighbours(const Problem& problem,
                                          const AttentionSchedule& schedule);
Workload emit(Emitter& emitter, const Problem& problem, const AttentionSchedule& schedule);

// For too few queries to fill the lanes.
struct SingleQuerySchedule {
  static constexpr std::string_view kStrategy = "single_query";

  int value_vectors = 0;  // That are summed in one pass over the keys.

  void for_each_setting(const auto& visit) { visit("value_vectors", value_vectors); }
};

SingleQuerySchedule choose_single_query(const Problem& problem);
std::vector<SingleQuerySchedule> neighbours(const Problem& problem,
                                            const SingleQuerySchedule& schedule);
Workload emit(Emitter& emitter, const Problem& problem, const SingleQuerySchedule& schedule);

struct AttentionGradientSchedule {
  static constexpr std::string_view kStrategy = "attention_gradient";

  // The widths of the tiles for each of the three gradients.
  int query_vectors = 0;
  int key_vectors = 0;
  int value_vectors = 0;

  void for_each_setting(const auto& visit) {
    visit("query_vectors", query_vectors);
    visit("key_vectors", key_vectors);
    visit("value_vectors", value_vectors);
  }
};

AttentionGradientSchedule choose_attention_gradient(const Problem& problem);
std::vector<AttentionGradientSchedule> neighbours(const Problem& problem,
                                                  const AttentionGradientSchedule& schedule);
Workload emit(Emitter& emitter, const Problem& problem, const AttentionGradientSchedule& schedule);

inline const loop::Attention& attention_of(const Problem& problem) {
  return std::get<loop::Attention>(problem.kernel.form);
}
// The tallest tile of so many vectors.
TileShape attention_tile(const Problem& problem, int vectors);

}  // namespace firesteel::cpu
