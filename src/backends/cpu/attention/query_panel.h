// What attention and its gradient share. A panel of queries lies side by side in the lanes, and a
// matrix over it is kept in scratch memory with one row for each key, or each element of a head.
// The softmax then needs no sum across lanes, and keys and values are read where they lie.
#pragma once

#include <functional>
#include <vector>

#include "backends/cpu/attention/hidden_keys.h"
#include "backends/cpu/attention/score_formula.h"
#include "backends/cpu/emit/loops.h"
#include "backends/cpu/product/matrix_tile.h"

namespace firesteel::cpu {

// A matrix in memory that multiplies panels from the left: result[row] = sum(left[row, step] *
// panel[step]).
class PanelProduct {
 public:
  // It must be made outside every loop. Only the matrix unit needs `all_steps`, for its copy.
  PanelProduct(Emitter& emitter, loop::TermRef left, const loop::Loop& row, const loop::Loop& step,
               TileShape shape, bool adds, const DotInstruction& dot = multiply_add_instruction(),
               Size all_steps = 0);

  // Lists where the rows are. It must be called again when a counter outside them has changed.
  void locate() const;
  // `result` needs room for a tile's rows more. `row_count` is the span's length, if that is fixed.
  void multiply(const Span& rows, const std::optional<Size>& row_count, const Span& steps,
                vector_ir::Register panel, vector_ir::Register result) const;

 private:
  Emitter& emitter_;
  loop::TermRef left_;
  loop::Loop row_;
  loop::Loop step_;
  TileWork work_;
  TileCaller tile_;
  vector_ir::Register rows_;
  vector_ir::Register start_;
  Size all_steps_;
  std::optional<MatrixTile> matrix_;
  MatrixTile::Left copy_;
};

class QueryPanel {
 public:
  // One register for each vector of the panel.
  using Row = std::vector<vector_ir::Register>;
  using RunningRow = std::vector<vector_ir::Variable>;

  QueryPanel(Emitter& emitter, const loop::Loop& query, const loop::Attention& form,
             TileShape shape);

  const TileShape& shape() const { return shape_; }
  // Room for a matrix of this many rows.
  vector_ir::Register matrix(const Size& rows) const;
  vector_ir::Register at(vector_ir::Register matrix, vector_ir::Operand row, int vector) const;
  vector_ir::Register load_at(vector_ir::Register matrix, vector_ir::Operand row, int vector) const;
  vector_ir::Register filled(double number) const;
  RunningRow running(double start) const;
  // Runs `body` for each row and each vector of it.
  void for_each_vector(vector_ir::Register rows,
                       const std::function<void(vector_ir::Register row, int)>& body) const;

  // Copies the panel's part of `term`, whose other counter is `across`, into a matrix, and back.
  void pack(const loop::TermRef& term, const loop::Loop& across, const Span& queries,
            vector_ir::Register matrix) const;
  void unpack(vector_ir::Register matrix, const Row& factors, const loop::Loop& across,
              const Span& queries, const loop::Term& place) const;

  // As PanelProduct::multiply, for heads so shallow that calling a tile takes as long as its sums.
  void score_inline(const loop::TermRef& key_term, const Span& keys, vector_ir::Register queries,
                    vector_ir::Register scores) const;

  // The keys that these queries compute with. `may_skip` says whether causal ones can ignore the
  // later keys.
  vector_ir::Register keys_seen(const Span& queries, vector_ir::Register may_skip) const;
  // Room for the bias and the mask of this many keys. Each is missing if all queries share it.
  struct MaskRoom {
    vector_ir::Register bias;
    vector_ir::Register mask;
  };
  MaskRoom mask_room(const Size& keys) const;
  // Applies the bias and the mask to the scores of these keys, hides what a causal query cannot
  // see, and raises `highest` to their maximum.
  void mask_scores(vector_ir::Register scores, const Span& keys, const Span& queries,
                   const MaskRoom& room, const RunningRow& highest) const;
  // The same for attention in blocks. The mask is computed only if `is_masked`.
  void change_scores(vector_ir::Register scores, const Span& keys, const Span& queries,
                     const ScoreFormula& formula, bool is_masked, const RunningRow& highest) const;
  // Whether the mask lets any of these queries see the key whose counter is bound.
  vector_ir::Register sees_key(const Span& queries) const;
  void write_log_totals(const Span& queries, const RunningRow& highest,
                        const RunningRow& total) const;
  // What to subtract from the scores: their maximum, unless all are hidden.
  Row shift_for(const RunningRow& highest) const;
  // Turns scores into exp(score - shift), and returns their sums.
  Row exponentiate(vector_ir::Register scores, vector_ir::Register count, const Row& shift) const;
  // Of a difference of scores.
  vector_ir::Register exponential(vector_ir::Register x) const;
  loop::TermRef scaled_queries() const;

 private:
  // Puts one vector of the panel into the lanes. One that lies past the last query repeats another.
  Emitter::Binding bind_queries(const Span& queries, int vector) const;
  double scale() const;
  // Instead of the queries, which may be bfloat16 already, and would be rounded again.
  bool scales_scores() const { return !form_.attributes.instruction.empty(); }

  Emitter& emitter_;
  loop::Loop query_;
  const loop::Attention& form_;
  DType dtype_;
  TileShape shape_;
  // Whether the queries' scale turns the softmax to base 2. A bias, a formula or a filler would
  // need it too, and could overflow; the gradient uses the scaled queries again.
  bool is_binary_;
  vector_ir::Register factors_;
};

bool is_on_matrix_unit(const loop::Attention& form, const Target& target);

// The loop over the keys that a panel sees. If causal or in blocks, it may end at any key, so
// nothing is known to divide its extent.
inline loop::Loop seen_keys_loop(const loop::Attention& form) {
  return {form.key.counter, form.is_causal() || form.blocks ? Size(1) : form.key.extent};
}

}  // namespace firesteel::cpu
