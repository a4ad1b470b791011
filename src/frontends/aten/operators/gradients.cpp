// The backward operators of PyTorch's autograd. Most are their forward operator, lowered and then
// differentiated: only the part of it that the gradient needs stays alive.
#include <algorithm>
#include <array>

#include "frontends/aten/binding.h"
#include "frontends/aten/families.h"
#include "frontends/aten/tensor.h"
#include "passes/autodiff/formulas.h"
#include "passes/autodiff/pull_back.h"

namespace firesteel::aten {
namespace {

using Keywords = std::vector<std::pair<std::string, Argument>>;

// Makes the nodes from `first` on read `kept` in place of `result`, which then need not be
// computed.
void reuse_result(Value result, Value kept, NodeId first) {
  if (is_half(result.dtype())) result.id = result.node().operands.at(0);
  for (Node& node : std::span(result.graph->nodes).subspan(first)) {
    std::ranges::replace(node.operands, result.id, kept.id);
  }
}

// The gradients of the arguments named in `wanted`, for the first result of the operator `name`.
Values gradients_of(Context& outer, std::string_view name, Keywords keywords,
                    const std::vector<std::string>& wanted, Value upstream,
                    OptionalValue kept_result = {}) {
  Values variables;
  for (const std::string& parameter : wanted) {
    Argument& argument =
        std::ranges::find(keywords, parameter, &Keywords::value_type::first)->second;
    argument =
        new_tensor(variables.emplace_back(autodiff::as_variable(to_tensor(argument).value())));
  }
  const Call call{.name = name, .keywords = std::move(keywords)};
  const Overload overload = operator_table().find(name).value();
  Context context{outer.graph, call, outer.random, outer.default_dtype};
  // The forward pass has made these checks already.
  const std::size_t check_count = outer.graph.checks.size();
  const Value result =
      std::get<Value>(lower(*overload.entry, context, bind_arguments(overload, call)).at(0));
  outer.graph.checks.resize(check_count);

  const bool same_count =
      decide(result, is_equal(product(upstream.shape()), product(result.shape())),
             "the gradient broadcasts as in the example");
  const autodiff::Seed seed{
      result, same_count ? reshape(upstream, result.shape()) : stretch(upstream, result.shape())};
  if (kept_result) kept_result = reshape(widen(*kept_result), result.shape());
  const auto first_new = static_cast<NodeId>(outer.graph.nodes.size());
  Values gradients;
  for (const OptionalValue gradient : autodiff::pull_back({&seed, 1}, variables)) {
    gradients.push_back(gradient ? *gradient : zeros_like(variables[gradients.size()]));
  }
  if (kept_result) reuse_result(result, *kept_result, first_new);
  return gradients;
}

// A backward operator whose first argument is the upstream, and whose others are those of `forward`
// under the same names. A wanted tensor that is given by its sizes alone plays no other part.
struct Reversal {
  std::string name;
  std::string parameters;
  std::string forward;
  std::vector<std::string> wanted = {"self"};
  std::vector<std::pair<std::string, std::string>> renamed;  // From its name to the forward's.
};

std::vector<Reversal> list_reversals() {
  std::vector<Reversal> all = {
      {"select_backward", "grad_output, input_sizes, dim, index", "select.int"},
      {"slice_backward", "grad_output, input_sizes, dim, start, end, step", "slice.Tensor"},
      {"diagonal_backward", "grad_output, input_sizes, offset, dim1, dim2", "diagonal.default"},
      {"unfold_backward",
       "grad_in, input_sizes, dim, size, step",
       "unfold.default",
       {"self"},
       {{"dim", "dimension"}}},
      {"_weight_norm_interface_backward",
       "grad_w, saved_v, saved_g, saved_norms, dim",
       "_weight_norm.default",
       {"v", "g"},
       {{"saved_v", "v"}, {"saved_g", "g"}}},
      {"_pdist_backward", "grad_output, self, p, pdist", "_pdist_forward.default"},
      {"_segment_reduce_backward",
       "grad, output, data, reduce, lengths=None, offsets=None, axis=0, initial=None",
       "segment_reduce.default",
       {"data"}},
      {"hardshrink_backward", "grad_out, self, lambd", "hardshrink.default"},
      {"multilabel_margin_loss_backward", "grad_output, self, target, reduction, is_target",
       "multilabel_margin_loss_forward.default"},
  };
  const auto add = [&](const std::string& stem, std::string_view parameters,
                       std::string_view suffix = "") {
    all.push_back({stem + "_backward", text("grad_output, {}", parameters),
                   text("{}{}.default", stem, suffix)});
  };
  add("gelu", "self, approximate='none'");
  add("glu", "self, dim");
  add("hardsigmoid", "self");
  add("hardswish", "self");
  add("hardtanh", "self, min_val, max_val");
  add("leaky_relu", "self, negative_slope, self_is_result");
  add("log_sigmoid", "self, buffer");
  add("logit", "self, eps=None");
  add("mish", "self");
  add("silu", "self");
  add("softplus", "self, beta, threshold");
  add("softshrink", "self, lambd");

  add("binary_cross_entropy", "self, target, weight=None, reduction=1");
  add("huber_loss", "self, target, reduction, delta");
  add("mse_loss", "self, target, reduction");
  add("multi_margin_loss", "self, target, p, margin, weight=None, reduction=1");
  add("smooth_l1_loss", "self, target, reduction, beta");
  add("soft_margin_loss", "self, target, reduction");
  for (const char* stem : {"nll_loss", "nll_loss2d"}) {
    add(stem, "self, target, weight, reduction, ignore_index, total_weight", "_forward");
  }

  const std::array<std::string_view, 3> scales = {"scales=None", "scales_h=None, scales_w=None",
                                                  "scales_d=None, scales_h=None, scales_w=None"};
  const auto add_filter = [&](const std::string& stem, int spatial) {
    add(stem, text("output_size, input_size, align_corners, {}", scales[spatial - 1]));
  };
  add_filter("upsample_linear1d", 1);
  add_filter("upsample_bilinear2d", 2);
  add_filter("upsample_bicubic2d", 2);
  add_filter("_upsample_bilinear2d_aa", 2);
  add_filter("_upsample_bicubic2d_aa", 2);
  add_filter("_upsample_lanczos2d_aa", 2);
  add_filter("upsample_trilinear3d", 3);
  for (int spatial = 1; spatial <= 3; ++spatial) {
    for (const char* stem : {"upsample_nearest", "_upsample_nearest_exact"}) {
      add(text("{}{}d", stem, spatial), text("output_size, input_size, {}", scales[spatial - 1]));
    }
    add(text("reflection_pad{}d", spatial), "self, padding");
    add(text("replication_pad{}d", spatial), "self, padding");
    if (spatial == 1) continue;
    add(text("avg_pool{}d", spatial),
        "self, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override");
    add(text("grid_sampler_{}d", spatial),
        "input, grid, interpolation_mode, padding_mode, align_corners, output_mask");
    all.back().wanted = {"input", "grid"};
  }
  return all;
}

const std::vector<Reversal>& reversals() {
  static const std::vector<Reversal> all = list_reversals();
  return all;
}

Values reverse_forward(Context& context) {
  const Reversal& own = *std::ranges::find_if(reversals(), [&](const Reversal& reversal) {
    return context.call.name.substr(std::size("aten")).starts_with(reversal.name);
  });
  const Overload backward = operator_table().find(context.call.name).value();
  const List arguments = bind_arguments(backward, context.call);
  const Value upstream = to_tensor(arguments[0]).value();
  const std::string forward = "aten." + own.forward;
  const std::vector<Parameter>& taken = operator_table().find(forward).value().entry->parameters;
  Keywords keywords;
  for (std::size_t i = 1; i < backward.entry->parameters.size(); ++i) {
    std::string name = backward.entry->parameters[i].name;
    for (const auto& [from, to] : own.renamed) {
      if (name == from) name = to;
    }
    if (name.starts_with("input_size")) {
      keywords.emplace_back(
          "self", new_tensor(filled(upstream, Unpacker<Shape>::get(context, arguments[i]), 0)));
    } else if (std::ranges::count(taken, name, &Parameter::name) != 0) {
      keywords.emplace_back(name, arguments[i]);
    }
  }
  Values gradients = gradients_of(context, forward, std::move(keywords), own.wanted, upstream);
  for (std::size_t i = 0; i < context.call.expected.size() && gradients.size() > 1; ++i) {
    if (context.expected(i) == nullptr) gradients.at(i) = {};
  }
  return gradients;
}

template <int Spatial>
Values adaptive_average_pool_backward(Context& context, Raw gradient, const Tensor& x) {
  const Shape counts = sub_shape(gradient.shape(), gradient.rank() - Spatial, gradient.rank());
  return gradients_of(context, text("aten._adaptive_avg_pool{}d.default", Spatial),
                      {{"self", x}, {"output_size", List(counts.begin(), counts.end())}}, {"self"},
                      gradient);
}

// The gradient has the batch dimensions of the distances, even where `a` lacks them.
Values distances_backward(Context& context, Raw gradient, Raw a, const Tensor& b,
                          const Argument& order) {
  if (product(gradient.shape()) * product(a.shape()) == 0) return {zeros_like(a)};
  const Shape shape = joined(sub_shape(gradient.shape(), 0, gradient.rank() - 2),
                             sub_shape(a.shape(), a.rank() - 2, a.rank()));
  return gradients_of(
      context, "aten._cdist_forward.default",
      {{"x1", new_tensor(stretch(a, shape))}, {"x2", b}, {"p", order}, {"compute_mode", {}}},
      {"x1"}, gradient);
}

Values embedding_backward(Context& context, Raw gradient, const Tensor& indices, const Size& rows,
                          const Size& padding, bool by_frequency) {
  const Value weights = filled(gradient, {rows, gradient.shape().at(indices.rank())}, 0);
  return gradients_of(context, "aten.embedding.default",
                      {{"weight", new_tensor(weights)},
                       {"indices", indices},
                       {"padding_idx", padding},
                       {"scale_grad_by_freq", by_frequency}},
                      {"weight"}, gradient);
}

// The forward pass may have left out which bag each index is in, so these two find it again.
Keywords bags_for(Value gradient, const Tensor& weights, const Tensor& indices,
                  const Tensor& offsets, const Size& mode, const Size& padding) {
  require(gradient.rank() == 2 && offsets.rank() == 1, "grad or offsets has the wrong rank");
  const bool has_last = decide(gradient, is_less(gradient.size(0), offsets.shape()[0]),
                               "the offsets include the last as in the example");
  return {{"weight", weights}, {"indices", indices},     {"offsets", offsets},
          {"mode", mode},      {"padding_idx", padding}, {"include_last_offset", has_last}};
}

Values embedding_bag_backward(Context& context, Raw gradient, const Tensor& indices,
                              const Tensor& offsets, Unused /*offset2bag*/, Raw sizes, Raw winners,
                              const Size& rows, bool by_frequency, std::int64_t mode,
                              bool is_sparse, const Argument& factors, const Size& padding) {
  constexpr std::int64_t kMaximum = 2;
  support(!is_sparse, "a sparse gradient");
  const Value zeros = filled(gradient, {rows, gradient.shape().at(1)}, 0);
  if (mode == kMaximum) {
    require(sizes.rank() == 1, "bag_size needs one dimension");
    const Value is_filled = unsqueeze(narrow(sizes, 0, 0, gradient.size(0)), 1) > 0;
    const Value places =
        where(is_filled, to_long(with_sizes_spelled(winners, gradient.shape())), 0);
    return {to(scatter(widen(zeros), where(is_filled, widen(gradient), 0), indices_along(places, 0),
                       Primitive::Add),
               gradient.dtype())};
  }
  Keywords keywords = bags_for(gradient, new_tensor(zeros), indices, offsets, mode, padding);
  keywords.emplace_back("per_sample_weights", factors);
  keywords.emplace_back("scale_grad_by_freq", by_frequency);
  return gradients_of(context, "aten._embedding_bag.default", keywords, {"weight"}, gradient);
}

Values bag_factors_backward(Context& context, Raw gradient, const Tensor& weights,
                            const Tensor& indices, const Tensor& offsets, Unused /*offset2bag*/,
                            const Size& mode, const Size& padding) {
  Keywords keywords = bags_for(gradient, weights, indices, offsets, mode, padding);
  keywords.emplace_back("per_sample_weights", new_tensor(filled(gradient, indices.shape(), 0)));
  return gradients_of(context, "aten._embedding_bag.default", keywords, {"per_sample_weights"},
                      gradient);
}

Values flash_attention_backward(Context& context, Raw gradient, const Tensor& query,
                                const Tensor& key, const Tensor& value, Raw output,
                                Unused /*log_sum_exp*/, double probability, bool causal) {
  support(probability == 0, "dropout inside this kernel");
  const List arguments =
      bind_arguments(operator_table().find(context.call.name).value(), context.call);
  return gradients_of(context, "aten._scaled_dot_product_flash_attention_for_cpu.default",
                      {{"query", query},
                       {"key", key},
                       {"value", value},
                       {"is_causal", causal},
                       {"attn_mask", arguments.at(8)},
                       {"scale", arguments.at(9)}},
                      {"query", "key", "value"}, gradient, output);
}

Values convolution_backward(Context& context, Raw gradient, const Tensor& image,
                            const Tensor& weights) {
  const List arguments =
      bind_arguments(operator_table().find(context.call.name).value(), context.call);
  const Value bias = filled(gradient, {gradient.shape().at(1)}, 0);
  Keywords keywords = {{"input", image}, {"weight", weights}, {"bias", new_tensor(bias)}};
  std::size_t next = 4;
  for (const char* name :
       {"stride", "padding", "dilation", "transposed", "output_padding", "groups"}) {
    keywords.emplace_back(name, arguments.at(next++));
  }
  Values gradients = gradients_of(context, "aten.convolution.default", keywords,
                                  {"input", "weight", "bias"}, gradient);
  const Integers wanted = Unpacker<Integers>::get(context, arguments.at(next));
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (wanted.at(i) == 0) gradients[i] = {};
  }
  return gradients;
}

template <Value (*Formula)(Value, Value, const Axes&)>
Value softmax_backward(Context& context, Value gradient, Value y, std::int64_t dim, DType dtype) {
  context.dtype = dtype;
  return Formula(y, gradient, wrap_axes({dim}, y.rank()));
}

Value elu_backward(Value gradient, Scalar alpha, Scalar scale, Scalar input_scale, bool is_result,
                   Value x) {
  const Value below = is_result ? x + alpha * scale : exp(x * input_scale) * (alpha * scale);
  return gradient * where(x <= 0, below * input_scale, scale);
}

// The gradient of the source: those of the chosen places, in order, and zeros for the rest.
Value masked_scatter_backward(Value gradient, Raw mask, const Shape& sizes) {
  const Value chosen = flatten(stretch(mask, gradient.shape()));
  const Size count = product(sizes);
  const Value places = where(chosen, scan(to_long(chosen), Primitive::Add, 0), 0);
  return reshape(
      narrow(scatter(filled(gradient, {count + 1}, 0), flatten(gradient), {places}), 0, 1, count),
      sizes);
}

// What autograd makes of bilinear and of its gradients: the product of three tensors, each of which
// lacks some of the axes, summed over others.
Tensor trilinear(Context& context, const Tensor& a, const Tensor& b, const Tensor& c,
                 const Integers& not_in_a, const Integers& not_in_b, const Integers& not_in_c,
                 const Integers& summed) {
  const int rank = a.rank() + static_cast<int>(not_in_a.size());
  support(rank <= 'z' - 'a', "so many dimensions");
  const auto letters_without = [&](const Integers& left_out) {
    const Axes axes = wrap_axes(left_out, rank);
    std::string letters;
    for (int axis = 0; axis < rank; ++axis) {
      if (std::ranges::count(axes, axis) == 0) letters += static_cast<char>('a' + axis);
    }
    return letters;
  };
  const std::string operands = text("{},{},{}", letters_without(not_in_a),
                                    letters_without(not_in_b), letters_without(not_in_c));
  const std::string kept = letters_without(summed);
  support(kept.find_first_not_of(operands) == std::string::npos, "an axis that no operand has");
  return context.apply("einsum", {operands + "->" + kept, List{a, b, c}});
}

Tensors functional_random_relu(Context& context, const Tensor& x, const Tensor& noise,
                               const Argument& low, const Argument& high, bool training) {
  const Tensor slopes = context.apply("clone", {noise});
  return {context.apply("rrelu_with_noise", {x, slopes, low, high, training}), slopes};
}

// These are given the forward result, or something else in place of the forward's argument.
void add_direct_formulas(Table& table) {
  table.elementwise(
      "threshold_backward", "grad_output, self, threshold", Promote,
      [](Value gradient, Value x, Scalar limit) { return where(x <= limit, 0, gradient); });
  table.elementwise("sigmoid_backward", "grad_output, output", Promote,
                    [](Value gradient, Value y) { return gradient * (y * (1 - y)); });
  table.elementwise("tanh_backward", "grad_output, output", Promote,
                    [](Value gradient, Value y) { return gradient * (1 - y * y); });
  table.elementwise("elu_backward",
                    "grad_output, alpha, scale, input_scale, is_result, self_or_result", Promote,
                    elu_backward);
  table.add("_prelu_kernel_backward", "grad_output, self, weight", Same,
            [](Value gradient, Value x, Value slope) {
              return Values{where(x > 0, gradient, gradient * slope),
                            where(x > 0, 0, gradient * x)};
            });
  table.add("rrelu_with_noise_backward",
            "grad_output, self, noise, lower, upper, training, self_is_result", Same,
            [](Value gradient, Value x, Value noise, Scalar low, Scalar high, bool training) {
              return gradient * (training ? noise : where(x > 0, 1, (low + high) * 0.5));
            });
  constexpr std::string_view kSoftmax = "grad_output, output, dim, input_dtype";
  table.add("_softmax_backward_data", kSoftmax, Same, softmax_backward<autodiff::softmax_gradient>);
  table.add("_log_softmax_backward_data", kSoftmax, Same,
            softmax_backward<autodiff::log_softmax_gradient>);
  table.add("masked_scatter_backward", "grad_output, mask, sizes", Keep, masked_scatter_backward);
}

}  // namespace

void add_gradients(Table& table) {
  add_direct_formulas(table);
  for (const Reversal& reversal : reversals())
    table.add(reversal.name, reversal.parameters, Keep, reverse_forward);
  table.add("_adaptive_avg_pool2d_backward", "grad_output, self", Keep,
            adaptive_average_pool_backward<2>);
  table.add("_adaptive_avg_pool3d_backward", "grad_output, self", Keep,
            adaptive_average_pool_backward<3>);
  table.add("_cdist_backward", "grad_output, x1, x2, p, cdist", Keep, distances_backward);
  table.add("embedding_dense_backward",
            "grad_output, indices, num_weights, padding_idx, scale_grad_by_freq", Keep,
            embedding_backward);
  table.add("_embedding_bag_backward",
            "grad, indices, offsets, offset2bag, bag_size, maximum_indices, num_weights, "
            "scale_grad_by_freq, mode, sparse, per_sample_weights, padding_idx=-1",
            Keep, embedding_bag_backward);
  table.add("_embedding_bag_per_sample_weights_backward",
            "grad, weight, indices, offsets, offset2bag, mode, padding_idx=-1", Keep,
            bag_factors_backward);
  table.add("_trilinear", "i1, i2, i3, expand1, expand2, expand3, sumdim, unroll_dim=1", Keep,
            trilinear);
  table.add("rrelu_with_noise_functional",
            "self, noise, lower=0.125, upper=0.3333333333333333, training=False, generator=None",
            Keep, functional_random_relu);
  table.add("convolution_backward",
            "grad_output, input, weight, bias_sizes, stride, padding, dilation, transposed, "
            "output_padding, groups, output_mask",
            Keep, convolution_backward);
  table.add("_scaled_dot_product_flash_attention_for_cpu_backward",
            "grad_out, query, key, value, out, logsumexp, dropout_p, is_causal, attn_mask=None, "
            "scale=None",
            Keep, flash_attention_backward);
}

}  // namespace firesteel::aten
