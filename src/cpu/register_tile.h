// The heart of products, convolutions and attention: a block of sums that stays in registers. Each
// step loads a row of the right operand as vectors, and broadcasts one left element for each row.
#pragma once

#include <functional>
#include <vector>

#include "code/builder.h"
#include "shape/size.h"
#include "target/target.h"

namespace firesteel::cpu {

struct TileShape {
  int rows;
  int vectors;
  int lanes;

  int width() const { return vectors * lanes; }
};

int product_lanes(DType dtype, const Target& target);
// It depends on the columns alone, so that packed weights serve any number of rows.
TileShape choose_tile(const Size& columns, DType dtype, const Target& target);

class RegisterTile {
 public:
  // The sums start at zero.
  RegisterTile(code::Builder& builder, DType dtype, TileShape shape);

  using Source = std::function<code::Register(int)>;
  // sums[row][vector] += left(row) * right(vector)
  void accumulate(const Source& left, const Source& right) const;
  // Stores the sums row after row. With `earlier`, adds what that gives for each vector's offset.
  void spill(code::Register address,
             const std::function<code::Register(int row, int column)>& earlier = nullptr) const;

 private:
  TileShape shape_;
  std::vector<code::Variable> sums_;
};

}  // namespace firesteel::cpu
