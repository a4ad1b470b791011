// The operators that optimisers apply to lists of tensors. Each borrows the entry for one tensor.
#include "frontends/aten/families.h"

namespace firesteel::aten {

void add_foreach(Table& table) {
  const auto each = [&](std::string_view name, std::string_view overload,
                        std::string_view parameters, std::string_view single) {
    table.for_each(text("_foreach_{}.{}", name, overload), parameters, single);
  };
  for (const char* name :
       {"abs",   "acos", "asin",  "atan",  "ceil",  "cos",     "cosh",       "erf",
        "erfc",  "exp",  "expm1", "frac",  "floor", "lgamma",  "log",        "log10",
        "log1p", "log2", "neg",   "round", "rsqrt", "sigmoid", "reciprocal", "sign",
        "sin",   "sinh", "sqrt",  "tan",   "tanh",  "trunc",   "zero",       "max"}) {
    each(name, "default", "self", name);
  }
  for (const char* name : {"add", "sub", "mul", "div", "clamp_min", "clamp_max"}) {
    const bool scales = name == std::string_view("add") || name == std::string_view("sub");
    const std::string by_tensor = text("{}.Tensor", name);
    const std::string_view parameters = scales ? "self, other, alpha=1" : "self, other";
    each(name, "List", parameters, by_tensor);
    if (!by_tensor.starts_with("clamp") && !by_tensor.starts_with("sub")) {
      each(name, "Tensor", parameters, by_tensor);
    }
    each(name, "Scalar", "self, scalar", by_tensor);
    each(name, "ScalarList", "self, scalars", by_tensor);
  }
  for (const char* name : {"maximum", "minimum"}) {
    each(name, "List", "self, other", name);
    each(name, "Scalar", "self, scalar", name);
    each(name, "ScalarList", "self, scalars", name);
  }
  for (const char* name : {"addcmul", "addcdiv"}) {
    each(name, "Scalar", "self, tensor1, tensor2, value=1", name);
    each(name, "ScalarList", "self, tensor1, tensor2, scalars", name);
  }
  each("lerp", "List", "self, tensors1, weights", "lerp.Tensor");
  each("lerp", "Scalar", "self, tensors1, weight", "lerp.Scalar");
  each("lerp", "ScalarList", "self, tensors1, weight", "lerp.Scalar");
  each("pow", "List", "self, exponent", "pow.Tensor_Tensor");
  each("pow", "Scalar", "self, exponent", "pow.Tensor_Scalar");
  each("pow", "ScalarList", "self, exponent", "pow.Tensor_Scalar");
  each("pow", "ScalarAndTensor", "self, exponent", "pow.Scalar");
  each("norm", "Scalar", "self, ord=2, dtype=None", "norm.ScalarOpt_dtype");
  each("clone", "default", "self, memory_format=None", "clone");
  each("copy", "default", "self, src, non_blocking=False", "copy");
  each("mm", "default", "self, mat2", "mm");
}

}  // namespace firesteel::aten
