// Other names for operators, mostly NumPy's and SciPy's.
#include "frontends/aten/families.h"

namespace firesteel::aten {

void add_synonyms(Table& table) {
  using Names = std::initializer_list<std::pair<std::string_view, std::string_view>>;
  for (const auto& [name, original] : Names{{"absolute", "abs"},
                                            {"arccos", "acos"},
                                            {"arccosh", "acosh"},
                                            {"arcsin", "asin"},
                                            {"arcsinh", "asinh"},
                                            {"arctan", "atan"},
                                            {"arctan2", "atan2"},
                                            {"arctanh", "atanh"},
                                            {"clip", "clamp"},
                                            {"clip.Tensor", "clamp.Tensor"},
                                            {"concat concatenate", "cat"},
                                            {"divide.Scalar_mode", "div.Scalar_mode"},
                                            {"divide.Tensor_mode", "div.Tensor_mode"},
                                            {"fix", "trunc"},
                                            {"linalg_matmul", "matmul"},
                                            {"max.other", "maximum"},
                                            {"min.other", "minimum"},
                                            {"negative", "neg"},
                                            {"pdist", "_pdist_forward"},
                                            {"special_expit", "sigmoid"},
                                            {"special_gammaln", "lgamma"},
                                            {"special_log_softmax", "log_softmax.int"},
                                            {"special_multigammaln", "mvlgamma"},
                                            {"special_psi", "digamma"},
                                            {"special_softmax", "softmax.int"},
                                            {"special_xlogy", "xlogy.Tensor"},
                                            {"swapdims", "transpose.int"},
                                            {"unsafe_chunk", "chunk"}}) {
    table.synonym(name, original);
  }
  for (const auto& [name, original] : Names{{"divide", "div"},
                                            {"greater", "gt"},
                                            {"greater_equal", "ge"},
                                            {"less", "lt"},
                                            {"less_equal", "le"},
                                            {"multiply", "mul"},
                                            {"not_equal", "ne"},
                                            {"subtract", "sub"},
                                            {"true_divide", "div"}}) {
    table.synonym(text("{0}.Tensor {0}.Scalar", name), text("{}.Tensor", original));
  }
  table.synonym("linalg_diagonal", "diagonal", "A, offset=0, dim1=-2, dim2=-1");
  table.synonym("split.sizes", "split_with_sizes", "self, split_size, dim=0");
  table.synonym("swapaxes", "transpose.int", "self, axis0, axis1");
  table.synonym("where.ScalarOther where.ScalarSelf where.Scalar", "where.self");
  for (const char* name : {"digamma", "erf", "erfc", "erfinv", "exp2", "expm1", "i0", "log1p",
                           "logit", "logsumexp", "polygamma", "sinc"}) {
    table.synonym(text("special_{}", name), name);
  }
}

}  // namespace firesteel::aten
