#pragma once

#include <optional>
#include <vector>

#include "frontends/aten/recorder.h"
#include "frontends/cpp/symbols.h"

namespace firesteel::cpp {

// How a tensor shows its storage. It outlives the trace.
class ViewChain {
 public:
  explicit ViewChain(const aten::Tensor& tensor);

  // Where the elements lie for these values of the symbols, if any strides can say that.
  std::optional<aten::Layout> layout_at(SymbolValues values, SymbolValues found = {}) const;
  bool depends_on_data() const;

 private:
  std::vector<Node> nodes_;  // The storage, and then each view of the one before.
  Shape strides_;            // Of the storage.
};

}  // namespace firesteel::cpp
