// Views and writes as pure values. A storage holds the current value of a whole allocation. A
// tensor is a storage and a chain of view nodes: reading replays the chain, writing undoes it.
//
//   row = x[1]; row.relu_()   becomes   x' = insert(x, reshape(relu(reshape(slice(x)))))
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "frontends/aten/recorder.h"

namespace firesteel::aten {

struct Storage {
  Value value;
  std::optional<Layout> layout;
  std::size_t nodes_before = 0;  // How many the graph had when this was made.
};

struct TensorState {
  std::shared_ptr<Storage> storage;
  std::vector<NodeId> views;  // Each is applied to the result of the one before.
  Type type;
  std::optional<Layout> layout;  // If the front end gave it.
  Value value;                   // Valid while the storage still holds `read_from`.
  Value read_from;
};

// A tensor with memory of its own.
Tensor new_tensor(Value value, std::optional<Layout> layout = {});
// The tensor that is the whole storage of `tensor`.
Tensor base_of(const Tensor& tensor);
// `view` must have been made from base.value() by view primitives and bitcasts.
Tensor view_of(const Tensor& base, Value view);
// What the storage of `target` holds once `contents` is written to `target`.
Value storage_after_write(const Tensor& target, Value contents);
// `base` with the elements that `view` shows of it replaced by `contents`.
Value replace_view(Value base, Value view, Value contents);

// Where the elements lie, if that is known. If `guess`, an unknown storage is taken to be
// contiguous, and nullopt means that no strides describe the tensor.
std::optional<Layout> layout_of(const Tensor& tensor, bool guess = false);
// Whether two elements are known to share an address, as after expand.
bool overlaps_itself(const Tensor& tensor);

}  // namespace firesteel::aten
