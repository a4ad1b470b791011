#include "frontends/aten/complex_support.h"

#include <algorithm>
#include <array>

#include "frontends/aten/operators/elementary.h"

namespace firesteel::aten {
namespace {

// Their lowerings hold for complex numbers as they stand. A name covers all of its overloads.
constexpr std::array kUnchanged = {
    // Views.
    "_reshape_alias _unsafe_view alias as_strided atleast_1d atleast_2d atleast_3d "
    "broadcast_tensors broadcast_to chunk detach diagonal dsplit expand expand_as flatten hsplit "
    "lift lift_fresh linalg_diagonal mT meshgrid moveaxis movedim narrow numpy_T permute positive "
    "ravel reshape reshape_as select slice split split_with_sizes squeeze swapaxes swapdims t "
    "tensor_split transpose unbind unflatten unfold unsafe_chunk unsafe_split "
    "unsafe_split_with_sizes unsqueeze view view_as vsplit",
    // Copies and queries.
    "_assert_tensor_metadata _to_copy clone contiguous convert_element_type copy resize_ "
    "resize_as_ sym_is_contiguous sym_numel sym_size sym_storage_offset sym_stride to type_as",
    // Creation.
    "_efficientzerotensor empty empty_like empty_permuted empty_strided eye fill full full_like "
    "linspace new_empty new_empty_strided new_full new_ones new_zeros ones ones_like "
    "scalar_tensor zero zeros zeros_like",
    // Rearrangements.
    "_chunk_cat as_strided_scatter im2col block_diag cat channel_shuffle column_stack concat "
    "concatenate "
    "constant_pad_nd diag diag_embed diagflat diagonal_scatter dstack flip fliplr flipud hstack "
    "pad pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d reflection_pad3d repeat "
    "repeat_interleave replication_pad1d replication_pad2d replication_pad3d roll rot90 row_stack "
    "select_scatter slice_scatter stack tile tril triu vstack",
    // Indexing.
    "_index_put_impl _unsafe_index _unsafe_index_put _unsafe_masked_index "
    "_unsafe_masked_index_put_accumulate embedding gather index index_add index_copy index_fill "
    "index_put index_select masked_fill masked_scatter masked_select put scatter scatter_add take "
    "take_along_dim where",
    // Arithmetic and logic.
    "abs absolute pairwise_distance add addcdiv addcmul diff div divide eq isnan lerp logical_and "
    "logical_not "
    "logical_or logical_xor mul multiply ne neg negative not_equal reciprocal rsub square sub "
    "subtract true_divide",
    // Reductions.
    "all any argwhere nonzero_static nonzero nonzero_numpy count_nonzero cumprod cumsum dist "
    "linalg_norm "
    "linalg_vector_norm mean norm prod std "
    "std_mean sum sum_to_size trace var var_mean",
    // Products.
    "conv_transpose1d conv_transpose2d conv_transpose3d addbmm addmm addmv addr baddbmm bmm conv1d "
    "conv2d conv3d convolution cross dot einsum ger "
    "inner kron linalg_cross linalg_matmul linear matmul mm mv outer tensordot vdot",
};

// "aten.add.Tensor" gives "add".
std::string_view operator_of(std::string_view name) {
  const std::size_t start = name.find('.') + 1;
  return name.substr(start, name.rfind('.') - start);
}

bool is_unchanged(const OperatorDescription& description) {
  if (description.family == "Complex numbers" || description.family == "Fourier transforms")
    return true;
  const std::string word = text(" {} ", operator_of(description.name));
  return description.name != "aten.view.dtype" &&
         std::ranges::any_of(kUnchanged, [&](std::string_view names) {
           return text(" {} ", names).find(word) != std::string::npos;
         });
}

// By the entry for real numbers.
using Entries = std::map<const Entry*, const Entry*>;

Entries find_entries() {
  static Table replacements;
  add_complex_forms(replacements);
  add_complex_functions(replacements);
  const auto entry_in = [](const Table& table, std::string_view name) {
    const std::optional<Overload> overload = table.find(name);
    return overload ? overload->entry : nullptr;
  };
  Entries entries;
  for (const OperatorDescription& description : list_operators()) {
    const Entry* const entry = entry_in(operator_table(), description.name);
    const Entry* const replacement = entry_in(replacements, description.name);
    if (replacement != nullptr || is_unchanged(description))
      entries[entry] = replacement != nullptr ? replacement : entry;
  }
  return entries;
}

}  // namespace

bool has_complex(const List& arguments) {
  return std::ranges::any_of(arguments, [](const Argument& argument) {
    if (const auto* tensor = std::get_if<Tensor>(&argument)) return is_complex(tensor->dtype());
    if (const auto* dtype = std::get_if<DType>(&argument)) return is_complex(*dtype);
    if (const auto* list = std::get_if<List>(&argument)) return has_complex(*list);
    return std::holds_alternative<ComplexNumber>(argument);
  });
}

const Entry& entry_for_complex(const Entry& entry) {
  static const Entries entries = find_entries();
  const auto found = entries.find(&entry);
  support(found != entries.end(), "this operator on complex numbers");
  return *found->second;
}

}  // namespace firesteel::aten
