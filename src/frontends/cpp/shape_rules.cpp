#include "frontends/cpp/shape_rules.h"

#include <algorithm>
#include <initializer_list>
#include <optional>

#include "frontends/aten/values.h"

namespace firesteel::cpp {
namespace {

class Rules {
 public:
  Rules(std::string_view name, const aten::List& arguments) : arguments_(arguments) {
    name.remove_prefix(name.find('.') + 1);
    name_ = name.substr(0, name.find('.'));
    if (name_.ends_with('_')) name_.remove_suffix(1);
  }

  std::string_view find_mistake() const {
    if (tensor(0) == nullptr) return {};
    for (const auto rules : {&Rules::products, &Rules::losses, &Rules::norms, &Rules::indexing}) {
      if (const std::string_view mistake = (this->*rules)(); !mistake.empty()) return mistake;
    }
    return {};
  }

 private:
  bool is(std::initializer_list<std::string_view> names) const {
    return std::ranges::find(names, name_) != names.end();
  }
  const aten::Tensor* tensor(std::size_t position) const {
    return position < arguments_.size() ? std::get_if<aten::Tensor>(&arguments_[position])
                                        : nullptr;
  }
  // Whether an argument is a tensor of another shape.
  bool differs(std::size_t position, const Shape& shape) const {
    return tensor(position) != nullptr && tensor(position)->shape() != shape;
  }
  bool has_other_rank(std::size_t position, int rank) const {
    return tensor(position) != nullptr && tensor(position)->rank() != rank;
  }
  // The axis of the first argument that the second names, if it has that.
  std::optional<int> axis() const {
    const Size* const dim = arguments_.size() > 1 ? std::get_if<Size>(&arguments_[1]) : nullptr;
    const int rank = tensor(0)->rank();
    if (dim == nullptr || dim->constant() < -rank || dim->constant() >= rank) return std::nullopt;
    return aten::wrap_axis(dim->constant(), rank);
  }

  std::string_view products() const {
    if (tensor(1) == nullptr) return {};
    if (is({"mm"}) && (has_other_rank(0, 2) || has_other_rank(1, 2))) {
      return "both operands need 2 dimensions";
    }
    if (is({"bmm"}) && (has_other_rank(0, 3) || has_other_rank(1, 3) ||
                        tensor(0)->shape()[0] != tensor(1)->shape()[0])) {
      return "both operands need 3 dimensions, and the first must be equal";
    }
    if (is({"outer"}) && (has_other_rank(0, 1) || has_other_rank(1, 1))) {
      return "both operands need 1 dimension";
    }
    if (is({"conv1d", "conv2d", "conv3d"})) {
      const int rank = name_[4] - '0' + 2;
      if (has_other_rank(1, rank) || (has_other_rank(0, rank) && has_other_rank(0, rank - 1))) {
        return "the input or the weight has the wrong number of dimensions";
      }
      if (differs(2, {tensor(1)->shape()[0]})) return "the bias needs one element for each filter";
    }
    return {};
  }

  std::string_view losses() const {
    if (tensor(1) == nullptr) return {};
    Shape shape = tensor(0)->shape();
    if (is({"binary_cross_entropy", "binary_cross_entropy_with_logits"}) && differs(1, shape)) {
      return "the target needs the shape of the input";
    }
    if (!is({"cross_entropy_loss", "nll_loss", "nll_loss_nd"}) || shape.size() < 2) return {};
    if (is_float(tensor(1)->dtype())) {
      return differs(1, shape) ? "a float target holds probabilities, in the shape of the input"
                               : "";
    }
    shape.erase(shape.begin() + 1);
    return differs(1, shape) ? "the target needs the input's shape without dimension 1, the classes"
                             : "";
  }

  std::string_view norms() const {
    const Shape& shape = tensor(0)->shape();
    if (is({"layer_norm", "rms_norm"}) && arguments_.size() > 1) {
      const auto* const list = std::get_if<aten::List>(&arguments_[1]);
      if (list == nullptr) return "normalized_shape must be a list";
      Shape normalized;
      for (const aten::Argument& item : *list) {
        if (const Size* const size = std::get_if<Size>(&item)) normalized.push_back(*size);
      }
      if (normalized.empty() || normalized.size() > shape.size() ||
          !std::equal(normalized.rbegin(), normalized.rend(), shape.rbegin())) {
        return "normalized_shape must be the last sizes of the input";
      }
      if (differs(2, normalized) || differs(3, normalized)) {
        return "the weight and the bias need the shape normalized_shape";
      }
    }
    if (is({"batch_norm", "group_norm"}) && shape.size() >= 2) {
      for (std::size_t position = 1; position < arguments_.size(); ++position) {
        if (differs(position, {shape[1]})) return "each vector needs one element for each channel";
      }
    }
    return {};
  }

  std::string_view indexing() const {
    if (is({"embedding"}) && has_other_rank(0, 2)) return "the weight needs 2 dimensions";
    if (is({"masked_fill"}) && tensor(1) != nullptr && tensor(1)->dtype() != DType::Bool) {
      return "the mask must be bool";
    }
    if (is({"where"}) && tensor(0)->dtype() != DType::Bool) return "the condition must be bool";
    const std::optional<int> own = axis();
    const aten::Tensor* const index = tensor(2);
    if (is({"narrow"}) && own && arguments_.size() > 2) {
      const Size* const start = std::get_if<Size>(&arguments_[2]);
      const Size& size = tensor(0)->shape()[*own];
      if (start != nullptr && provably_less(size, max(*start, -*start)))
        return "the start is out of range";
    }
    if (!own || index == nullptr) return {};
    Shape shape = tensor(0)->shape();
    if (is({"index_select", "index_copy", "index_add"})) {
      if (index->rank() > 1) return "the index needs 1 dimension";
      shape[*own] = product(index->shape());
      if (differs(3, shape)) return "the source needs one slice of the tensor for each index";
    }
    if (is({"gather", "scatter", "scatter_add"})) {
      const auto exceeds = [&](const Shape& bounds, int skipped) {
        if (index->rank() != std::ssize(bounds)) return true;
        for (int i = 0; i < index->rank(); ++i) {
          if (i != skipped && provably_less(bounds[i], index->shape()[i])) return true;
        }
        return false;
      };
      if (exceeds(shape, *own) || (tensor(3) != nullptr && exceeds(tensor(3)->shape(), -1))) {
        return "the index needs as many dimensions as the other tensors, and none that is longer";
      }
    }
    if (tensor(3) != nullptr && tensor(3)->dtype() != tensor(0)->dtype() &&
        is({"index_copy", "index_add", "scatter", "scatter_add"})) {
      return "the source needs the dtype of the tensor";
    }
    return {};
  }

  std::string_view name_;
  const aten::List& arguments_;
};

}  // namespace

std::string_view find_shape_mistake(std::string_view name, const aten::List& arguments) {
  return Rules(name, arguments).find_mistake();
}

bool has_no_window(std::string_view name, const aten::List& results) {
  const bool slides = name.starts_with("aten.conv") || name.starts_with("aten.max_pool") ||
                      name.starts_with("aten.avg_pool");
  if (!slides) return false;
  const Shape& shape = std::get<aten::Tensor>(results[0]).shape();
  return std::count(shape.begin() + 1, shape.end(), 0) > 0;
}

}  // namespace firesteel::cpp
