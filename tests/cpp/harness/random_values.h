// The sizes, layouts and operands that random graphs are made of.
#pragma once

#include <cstdint>
#include <vector>

#include "harness/example.h"
#include "harness/random.h"

namespace firesteel::harness {

class RandomValues {
 public:
  // Gives `example` its calls and parameters.
  RandomValues(Example& example, Random& random);

  // Over all calls.
  std::int64_t least(const Size& size) const;
  std::int64_t most(const Size& size) const;
  // How many elements a value may have.
  std::int64_t budget() const { return budget_; }

  DType dtype(Domain domain = Domain::Any);
  Size size(std::int64_t limit);
  // Never symbolic, never zero.
  std::int64_t count(std::int64_t limit);
  Shape shape(int rank, std::int64_t elements);
  // `shape` with some sizes made 1.
  Shape thinned(Shape shape, int percent);
  // In any order, now and then with gaps. No two elements share an address.
  Shape layout(const Shape& shape);

  // A new input, in any layout.
  Value input(const Type& type, std::optional<Fill> fill = {}, int percent_frozen = 20);
  // An earlier value, a view of something new, a constant or an input.
  Value operand(const Type& type, int percent_frozen = 20);
  // Int64 values that broadcast to `shape` and lie in [0, limit).
  Value indices(const Shape& shape, const Size& limit);

  std::vector<Value> earlier;

 private:
  Shape input_layout(const Shape& shape);
  Fill fill(DType dtype);

  Example& example_;
  Random& random_;
  std::int64_t budget_;
  DType usual_dtype_;
  bool has_special_values_;
  bool has_plain_layouts_;
  bool freezes_;
  Shape parameters_;
};

}  // namespace firesteel::harness
