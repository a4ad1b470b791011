// The functions of firesteel/operators.h whose results are as long as the data says.
#include "firesteel/operators.h"

namespace firesteel {
namespace {

Distinct distinct(const std::vector<Tensor>& results) {
  return {results.at(0), results.at(1), results.at(2)};
}

std::vector<Tensor> call_unique(const Tensor& x, std::optional<int> dim, bool all, Here here) {
  return dim ? call("unique_dim", {x, *dim, true, all, all}, here)
             : call("_unique2", {x, true, all, all}, here);
}

}  // namespace

Tensor nonzero(const Tensor& x, Here here) { return call("nonzero", {x}, here).at(0); }

std::vector<Tensor> where(const Tensor& condition, Here here) {
  return call("where", {condition}, here);
}

Tensor masked_select(const Tensor& x, const Tensor& mask, Here here) {
  return call("masked_select", {x, mask}, here).at(0);
}

Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source, Here here) {
  return call("masked_scatter", {x, mask, source}, here).at(0);
}

Tensor index_get(const Tensor& x, const std::vector<OptionalTensor>& indices, Here here) {
  return call("index.Tensor", {x, indices}, here).at(0);
}

Tensor index_put(const Tensor& x, const std::vector<OptionalTensor>& indices, const Tensor& values,
                 bool accumulate, Here here) {
  return call("index_put", {x, indices, values, accumulate}, here).at(0);
}

Tensor index_put_(const Tensor& x, const std::vector<OptionalTensor>& indices, const Tensor& values,
                  bool accumulate, Here here) {
  call("index_put_", {x, indices, values, accumulate}, here);
  return x;
}

Tensor unique(const Tensor& x, std::optional<int> dim, Here here) {
  return call_unique(x, dim, false, here).at(0);
}

Distinct unique_all(const Tensor& x, std::optional<int> dim, Here here) {
  return distinct(call_unique(x, dim, true, here));
}

Tensor unique_consecutive(const Tensor& x, std::optional<int> dim, Here here) {
  return call("unique_consecutive", {x, false, false, dim}, here).at(0);
}

Distinct unique_consecutive_all(const Tensor& x, std::optional<int> dim, Here here) {
  return distinct(call("unique_consecutive", {x, true, true, dim}, here));
}

Tensor repeat_interleave(const Tensor& x, const Tensor& repeats, std::optional<int> dim,
                         Here here) {
  return call("repeat_interleave.self_Tensor", {x, repeats, dim}, here).at(0);
}

Tensor bincount(const Tensor& x, const OptionalTensor& weights, const SymInt& minlength,
                Here here) {
  return call("bincount", {x, weights, minlength}, here).at(0);
}

}  // namespace firesteel
