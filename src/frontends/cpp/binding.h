// The memory that a graph's results need, and the tensors that show it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "frontends/cpp/executable.h"
#include "frontends/cpp/layouts.h"

namespace firesteel::cpp {

// Where a tensor is once the graph has run.
struct Place {
  int buffer;  // Among the graph's inputs and then its outputs.
  Type type;
  std::optional<ViewChain> view;  // If it is a view of the buffer.
};

struct ResultPlan {
  std::vector<Type> outputs;  // A complex one has pairs in the graph.
  std::vector<Place> places;
};

// For given values of the symbols.
class Binding {
 public:
  Binding(const ResultPlan& plan, SymbolValues values);

  // Those that the run sizes stay empty.
  std::vector<Tensor> allocate_outputs() const;
  // One for each place.
  std::vector<Tensor> results(std::span<const Tensor* const> inputs, std::vector<Tensor> outputs,
                              Found& found) const;

 private:
  struct Concrete {
    DType dtype;
    std::vector<std::int64_t> shape;
    int buffer = 0;
    std::optional<std::vector<std::int64_t>> strides;
    std::int64_t offset = 0;
  };

  static std::vector<Concrete> locate(std::span<const Place> places, SymbolValues values,
                                      SymbolValues found);
  static std::vector<Tensor> show(std::span<const Concrete> places,
                                  std::span<const Tensor* const> inputs,
                                  std::vector<Tensor> outputs);

  std::vector<Concrete> outputs_;
  std::vector<Concrete> places_;
  // In place of `places_`, if only the run can tell them.
  std::optional<ResultPlan> open_plan_;
  std::vector<std::int64_t> values_;
};

}  // namespace firesteel::cpp
