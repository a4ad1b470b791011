#include "frontends/pt2/found_sizes.h"

#include <algorithm>
#include <utility>

#include "formats/json.h"
#include "frontends/aten/tensor.h"
#include "frontends/pt2/archive.h"
#include "frontends/pt2/scope.h"
#include "support/text.h"

namespace firesteel::pt2 {
namespace {

// The length of a slice holds that of its operand several times, so a chain of them would grow
// exponentially. Past this, the run finds the size anew.
constexpr int kMostAtomsKept = 24;

// It stops counting soon after `limit`.
int count_atoms(const Size& size, int limit) {
  int count = 0;
  for (const Monomial& monomial : size.monomials()) {
    for (const AtomRef& atom : monomial.factors) {
      if (++count > limit) return count;
      if (atom->is_symbol()) continue;
      count += count_atoms(atom->left, limit - count);
      count += count_atoms(atom->right, limit - count);
    }
  }
  return count;
}

// That of a symbol, or -1 for a constant.
std::optional<int> id_of(const Size& size) {
  if (size.is_constant()) return -1;
  const Atom* const atom = size.as_atom();
  return atom != nullptr && atom->is_symbol() ? std::optional(atom->id) : std::nullopt;
}

const aten::RunTimeNumber* as_integer_from_data(const aten::Argument& argument) {
  const auto* const number = std::get_if<aten::RunTimeNumber>(&argument);
  return number != nullptr && is_integer(number->value.dtype()) ? number : nullptr;
}

}  // namespace

FoundSizes::Level::Level(FoundSizes& sizes) : sizes_(sizes) {
  sizes_.levels_.emplace_back();
  sizes_.symbols_.open_level();
}

FoundSizes::Level::~Level() {
  sizes_.levels_.pop_back();
  sizes_.symbols_.close_level();
}

FoundSizes::FoundSizes(aten::Recorder& recorder, Symbols& symbols, const io::Json& graph)
    : recorder_(recorder), symbols_(symbols) {
  note_symbols_in_shapes(graph);
}

void FoundSizes::note_symbols_in_shapes(const io::Json& graph) {
  for (const auto& [name, meta] : io::as_object(graph.at("tensor_values"))) {
    for (const io::Json& size : io::as_array(meta.at("sizes"))) {
      for (std::string& symbol : symbols_in(size)) in_shapes_.insert(std::move(symbol));
    }
  }
  for (const io::Json& node : io::as_array(graph.at("nodes"))) {
    for (const io::Json& input : io::as_array(node.at("inputs"))) {
      if (const io::Json* region = graph_in(input)) note_symbols_in_shapes(*region);
    }
  }
}

aten::Tensor FoundSizes::with_size(const aten::Tensor& tensor, int axis, const Size& size) {
  if (tensor.shape()[axis] == size) return tensor;
  return recorder_.call_one("aten.narrow.default", {tensor, Size(axis), Size(0), size});
}

aten::Tensor FoundSizes::adopt_tensor(aten::Tensor tensor, const io::Json& meta,
                                      std::string_view source) {
  const io::Json::array_t& sizes = io::as_array(meta.at("sizes"));
  const DType dtype = read_dtype(meta.at("dtype"));
  if (dtype != tensor.dtype() || std::ssize(sizes) != tensor.rank()) {
    fail(ErrorKind::Unsupported, "our result is {} where PyTorch's has the dtype {} and {} axes",
         aten::to_string(tensor), name_of(dtype), sizes.size());
  }
  const bool is_whole = tensor.state().views.empty();
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const Size own = tensor.shape()[axis];
    const int atoms = count_atoms(own, kMostAtomsKept);
    std::optional<Size> theirs = symbols_.size(sizes[axis]);
    if (!theirs) {
      const Range range{std::max<std::int64_t>(own.range().low, 0), own.range().high};
      theirs = atoms > kMostAtomsKept ? recorder_.find_size(own, range, own.hint(), source) : own;
      symbols_.bind(sizes[axis], *theirs);
    } else if (theirs = replaced(*theirs);
               atoms <= kMostAtomsKept && count_atoms(*theirs, atoms) > atoms) {
      continue;
    } else if (const Size same = is_equal(own, *theirs); same == 0) {
      fail(ErrorKind::Unsupported, "our result is {} where PyTorch's has the size {} in axis {}",
           aten::to_string(tensor), to_string(*theirs), axis);
    } else {
      recorder_.require(same,
                        text("of the export at {} (a size is {})", source, to_string(*theirs)));
    }
    tensor = with_size(tensor, axis, *theirs);
  }
  if (const auto expected = symbols_.describe(meta); expected && expected->layout) {
    aten::TensorState& state = tensor.state();
    if (!state.layout) state.layout = expected->layout;
    if (is_whole && !state.storage->layout) state.storage->layout = expected->layout;
  }
  return tensor;
}

aten::Argument FoundSizes::adopt_number(aten::Argument number, const io::Json& size,
                                        std::string_view source) {
  const std::optional<std::string> symbol = symbol_of(size);
  if (!symbol || symbols_.size(size)) return number;
  if (const aten::RunTimeNumber* computed = as_integer_from_data(number)) {
    ranges_[computed->value.id] = symbols_.declared_range(*symbol);
    if (in_shapes_.contains(*symbol)) number = size_of(*computed, source);
  }
  if (const auto* known = std::get_if<Size>(&number)) symbols_.bind(size, *known);
  return number;
}

Size FoundSizes::size_of(const aten::RunTimeNumber& number, std::string_view source) {
  const NodeId id = number.value.id;
  for (const Learned& level : levels_) {
    if (const auto old = level.sizes_of_numbers.find(id); old != level.sizes_of_numbers.end()) {
      return replaced(old->second);
    }
  }
  const Size size = recorder_.find_size(number, ranges_[id], kTypicalSize, source);
  levels_.back().sizes_of_numbers.emplace(id, size);
  return size;
}

bool FoundSizes::make_sizes(aten::Argument& argument, std::string_view source) {
  bool changed = false;
  if (auto* list = std::get_if<aten::List>(&argument)) {
    for (aten::Argument& item : *list) changed |= make_sizes(item, source);
  } else if (const aten::RunTimeNumber* number = as_integer_from_data(argument)) {
    argument = size_of(*number, source);
    changed = true;
  }
  return changed;
}

void FoundSizes::note_equal(const Size& a, const Size& b) {
  const std::optional<int> first = id_of(a);
  const std::optional<int> second = id_of(b);
  if (!first || !second || first == second) return;
  // The later gives way, since the other is known wherever it is.
  const int later = std::max(*first, *second);
  if (later >= Size::kFirstFound) levels_.back().replacements[later] = later == first ? b : a;
}

Size FoundSizes::replaced(const Size& size) const {
  const auto has_none = [](const Learned& level) { return level.replacements.empty(); };
  if (std::ranges::all_of(levels_, has_none)) return size;
  const auto replacement_of = [&](int id) -> const Size* {
    for (const Learned& level : levels_) {
      if (const auto found = level.replacements.find(id); found != level.replacements.end()) {
        return &found->second;
      }
    }
    return nullptr;
  };
  return substitute(size, [&](const Atom& symbol) {
    std::optional<Size> last;
    for (const Size* next = replacement_of(symbol.id); next != nullptr;
         next = replacement_of(id_of(*next).value_or(-1))) {
      last = *next;
    }
    return last;
  });
}

aten::Argument FoundSizes::simplified(aten::Argument argument) {
  if (auto* list = std::get_if<aten::List>(&argument)) {
    for (aten::Argument& item : *list) item = simplified(std::move(item));
  } else if (auto* size = std::get_if<Size>(&argument)) {
    *size = replaced(*size);
  } else if (auto* tensor = std::get_if<aten::Tensor>(&argument)) {
    for (int axis = 0; axis < tensor->rank(); ++axis) {
      *tensor = with_size(*tensor, axis, replaced(tensor->shape()[axis]));
    }
  }
  return argument;
}

bool has_found_sizes(const aten::Argument& argument) {
  const auto is_from_data = [](const Size& size) { return is_found(size); };
  if (const auto* list = std::get_if<aten::List>(&argument)) {
    return std::ranges::any_of(*list, has_found_sizes);
  }
  if (const auto* size = std::get_if<Size>(&argument)) return is_found(*size);
  const auto* const tensor = std::get_if<aten::Tensor>(&argument);
  return tensor != nullptr && std::ranges::any_of(tensor->shape(), is_from_data);
}

}  // namespace firesteel::pt2
