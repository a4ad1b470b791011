// GPT-2's architecture, as a function of a map of parameters.
#pragma once

#include <firesteel/firesteel.h>

#include <cmath>
#include <map>
#include <string>

namespace gpt {

using firesteel::Tensor;
using Parameters = std::map<std::string, Tensor>;

struct Model {
  int vocabulary;
  int context;
  int width;
  int heads;
  int layers;

  Parameters initial_parameters() const {
    constexpr double kDeviation = 0.02;
    Parameters p = {{"tokens.weight", firesteel::randn({vocabulary, width}) * kDeviation},
                    {"positions.weight", firesteel::randn({context, width}) * kDeviation}};
    const auto add_linear = [&](const std::string& name, int inputs, int outputs, double scale) {
      p[name + ".weight"] = firesteel::randn({outputs, inputs}) * (kDeviation * scale);
      p[name + ".bias"] = firesteel::zeros({outputs});
    };
    const auto add_norm = [&](const std::string& name) {
      p[name + ".weight"] = firesteel::ones({width});
      p[name + ".bias"] = firesteel::zeros({width});
    };
    // Two results a layer are added to the stream, whose variance should not grow with the depth.
    const double residual_scale = 1 / std::sqrt(2.0 * layers);
    for (int layer = 0; layer < layers; ++layer) {
      const std::string block = "blocks." + std::to_string(layer);
      add_norm(block + ".attention_norm");
      add_linear(block + ".qkv", width, 3 * width, 1);
      add_linear(block + ".out", width, width, residual_scale);
      add_norm(block + ".mlp_norm");
      add_linear(block + ".up", width, 4 * width, 1);
      add_linear(block + ".down", 4 * width, width, residual_scale);
    }
    add_norm("norm");
    return p;
  }

  // [batch, length] tokens give [batch, length, vocabulary] scores for the token after each.
  Tensor logits(const Parameters& p, const Tensor& tokens) const {
    const auto dense = [&](const Tensor& x, const std::string& name) {
      return linear(x, p.at(name + ".weight"), p.at(name + ".bias"));
    };
    const auto norm = [&](const Tensor& x, const std::string& name) {
      return layer_norm(x, {width}, p.at(name + ".weight"), p.at(name + ".bias"));
    };
    Tensor x = embedding(tokens, p.at("tokens.weight")) +
               p.at("positions.weight").narrow(0, 0, tokens.size(1));
    for (int layer = 0; layer < layers; ++layer) {
      const std::string block = "blocks." + std::to_string(layer);
      auto qkv = dense(norm(x, block + ".attention_norm"), block + ".qkv").split(width, 2);
      for (Tensor& part : qkv) part = part.unflatten(2, {heads, -1}).transpose(1, 2);
      const Tensor attended = scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {}, 0, true);
      x = x + dense(attended.transpose(1, 2).flatten(2), block + ".out");
      x = x + dense(gelu(dense(norm(x, block + ".mlp_norm"), block + ".up")), block + ".down");
    }
    return linear(norm(x, "norm"), p.at("tokens.weight"));
  }

  Tensor loss(const Parameters& p, const Tensor& tokens, const Tensor& targets) const {
    return cross_entropy(logits(p, tokens).flatten(0, 1), targets.flatten());
  }
};

// A function of (parameters, tokens, targets) that gives the loss and updates the parameters. The
// forward pass, the backward pass and the optimiser are one graph.
template <typename Optimizer>
auto training_step(const Model& model, const Optimizer& optimizer) {
  const auto step = [=](const Parameters& parameters, const Tensor& tokens, const Tensor& targets) {
    const auto loss = [&](const Parameters& p) { return model.loss(p, tokens, targets); };
    const auto [value, gradients] = firesteel::value_and_grad(loss)(parameters);
    optimizer.step(parameters, gradients);
    return value;
  };
  firesteel::CompileOptions options;
  options.fullgraph = true;
  return firesteel::compile(step, options);
}

}  // namespace gpt
