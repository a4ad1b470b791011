#include "ir/graph/pairing.h"

#include <string>

#include "ir/graph/control.h"
#include "ir/graph/shaping.h"

namespace firesteel {
namespace {

Type floats(Shape shape) { return {DType::Float32, std::move(shape)}; }

struct Columns {
  Value pair_sums;
  Value needed_spreads;
  Value summaries;  // Of each matrix.
};

Columns measure_columns(Value panels, const Size& columns) {
  // For each vector of 16, in three passes.
  constexpr int kNumbersInAnInstruction = 2;
  const Shape shape = panels.shape();
  const Size padded = shape[1] * shape[3];
  const std::vector<Value> measures =
      routine(*panels.graph,
              {"measure_columns",
               {shape[2], shape[3]},
               shape[0] * shape[1],
               product(shape) / kNumbersInAnInstruction},
              std::array{panels}, std::vector(3, floats({shape[0], padded})));
  const std::vector<Value> needs = routine(
      *panels.graph, {"find_needs", {shape[2], columns, padded}, shape[0], shape[0] * padded},
      std::array{measures[1], measures[2]}, {floats({shape[0], columns}), floats({shape[0], 2})});
  return {narrow(measures[0], 1, 0, columns), needs[0], needs[1]};
}

}  // namespace

Value paired_matmul(Value left, Value right, Value panels) {
  constexpr int kInstructionsForARow = 64;
  const int last = left.rank() - 1;
  const Size depth = left.size(last);
  const Columns columns = measure_columns(panels, right.size(last));
  Shape of_rows = left.shape();
  of_rows.back() = 1;
  const Size count = product(of_rows);
  const Size matrices = panels.size(0);
  const std::vector<Value> rows =
      routine(*left.graph,
              {std::string(kScaleRows),
               {depth, matrices == 1 ? 1 : left.size(last - 1), matrices},
               count,
               count * (depth + kInstructionsForARow)},
              std::array{left, columns.summaries},
              {floats(left.shape()), floats(of_rows), floats(of_rows), floats(of_rows)});

  Shape of_columns = right.shape();
  of_columns[last - 1] = 1;
  std::vector<Value> operands = {rows[0], right,
                                 rows[1], reshape(columns.pair_sums, of_columns),
                                 rows[2], reshape(columns.needed_spreads, of_columns)};
  const Shape batch = shaping::sub_shape(of_rows, 0, last - 1);
  for (Value& operand : operands) {
    operand =
        broadcast(operand, shaping::joined(batch, {operand.size(last - 1), operand.size(last)}));
  }
  const Shape shape = shaping::joined(batch, {left.size(last - 1), right.size(last)});
  return add_node(*left.graph, Primitive::MatMul, operands, floats(shape),
                  MatMulAttributes{{.is_paired = true}}) *
         rows[3];
}

}  // namespace firesteel
