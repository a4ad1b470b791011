// Trains a small GPT on the bytes of a text file, and then writes samples.

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "gpt.h"

namespace {

using firesteel::Tensor;

constexpr std::string_view kUsage =
    "usage: train_gpt TEXT_FILE [--steps 500] [--layers 4] [--width 128] [--heads 4] [--context "
    "64]\n"
    "                 [--batch 16] [--samples 2] [--length 300] [--seed 1] [--save FILE]";

struct Settings {
  std::string text_path;
  std::string save_path;
  std::map<std::string, int, std::less<>> numbers = {
      {"--steps", 500}, {"--layers", 4},  {"--width", 128},  {"--heads", 4}, {"--context", 64},
      {"--batch", 16},  {"--samples", 2}, {"--length", 300}, {"--seed", 1}};
};

Settings read_settings(const std::vector<std::string>& words) {
  Settings settings;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const auto number = settings.numbers.find(word);
    const bool has_value = i + 1 < words.size();
    if (word == "--save" && has_value) {
      settings.save_path = words[++i];
    } else if (number != settings.numbers.end() && has_value) {
      const std::string& digits = words[++i];
      const char* const end = digits.data() + digits.size();
      const auto [stop, problem] = std::from_chars(digits.data(), end, number->second);
      if (stop != end || problem != std::errc() || number->second < 1) {
        throw std::invalid_argument(word + " takes a positive integer, not '" + digits + "'");
      }
    } else if (settings.text_path.empty() && word[0] != '-') {
      settings.text_path = word;
    } else {
      throw std::invalid_argument(std::string(kUsage));
    }
  }
  if (settings.text_path.empty()) throw std::invalid_argument(std::string(kUsage));
  if (settings.numbers["--width"] % settings.numbers["--heads"] != 0) {
    throw std::invalid_argument("--width must be a multiple of --heads");
  }
  return settings;
}

// Each byte that occurs is a token, so any encoding will do.
struct Corpus {
  std::string alphabet;
  Tensor tokens;
};

Corpus read_corpus(const std::string& path, int context) {
  const std::ifstream file(path, std::ios::binary);
  std::ostringstream contents;
  if (!(contents << file.rdbuf())) throw std::runtime_error("cannot read any text from " + path);
  const std::string text = contents.str();
  if (text.size() <= static_cast<std::size_t>(context)) {
    throw std::runtime_error(path + " must be longer than --context, which is " +
                             std::to_string(context) + " bytes");
  }
  Corpus corpus{"",
                Tensor::empty(firesteel::DType::UInt8, {static_cast<std::int64_t>(text.size())})};
  auto* token = corpus.tokens.data<std::uint8_t>();
  for (const char byte : text) {
    const std::size_t known = std::min(corpus.alphabet.find(byte), corpus.alphabet.size());
    if (known == corpus.alphabet.size()) corpus.alphabet += byte;
    *token++ = static_cast<std::uint8_t>(known);
  }
  return corpus;
}

void train(const gpt::Model& model, const gpt::Parameters& parameters, const Tensor& tokens,
           int steps, int batch) {
  constexpr double kPeakRate = 3e-3;
  constexpr int kReports = 10;
  const firesteel::AdamW optimizer(parameters);
  const auto step = gpt::training_step(model, optimizer);
  const Tensor windows = tokens.unfold(0, model.context + 1, 1);
  for (int done = 1; done <= steps; ++done) {
    // The rate rises for the first tenth of the steps, and then falls to a tenth.
    const double progress = static_cast<double>(done) / steps;
    optimizer.set_lr(kPeakRate * std::min(10 * progress, 1.1 - progress));
    const Tensor chosen =
        windows[firesteel::randint(0, windows.size(0), {batch})].to(firesteel::DType::Int64);
    const Tensor loss = step(parameters, chosen.slice(1, 0, -1), chosen.slice(1, 1));
    if (done == 1 || done % std::max(steps / kReports, 1) == 0) {
      std::cout << "step " << done << ": loss " << loss.item() << std::endl;
    }
  }
}

void write_samples(const gpt::Model& model, const gpt::Parameters& parameters, const Corpus& corpus,
                   int samples, int length) {
  constexpr double kTemperature = 0.8;
  // The weights are captured and no longer change. The number of tokens does, and becomes a symbol.
  firesteel::CompileOptions options;
  options.freeze = true;
  const auto extend = firesteel::compile(
      [&](const Tensor& tokens) {
        const Tensor scores = model.logits(parameters, tokens).select(1, -1);
        return (scores / kTemperature).softmax(-1).multinomial(1);
      },
      options);
  for (int sample = 1; sample <= samples; ++sample) {
    std::cout << "--- sample " << sample << '\n';
    std::vector<std::int64_t> recent = {corpus.tokens[0].item<std::int64_t>()};
    for (int i = 0; i < length; ++i) {
      std::cout << corpus.alphabet[recent.back()] << std::flush;
      recent.push_back(extend(firesteel::tensor(recent).unsqueeze(0)).item<std::int64_t>());
      if (recent.size() > static_cast<std::size_t>(model.context)) recent.erase(recent.begin());
    }
    std::cout << '\n';
  }
}

}  // namespace

int main(int count, char** words) try {
  const Settings settings = read_settings({words + 1, words + count});
  const auto number = [&](const char* name) { return settings.numbers.at(name); };
  firesteel::manual_seed(number("--seed"));
  const Corpus corpus = read_corpus(settings.text_path, number("--context"));
  const gpt::Model model{static_cast<int>(corpus.alphabet.size()), number("--context"),
                         number("--width"), number("--heads"), number("--layers")};
  const gpt::Parameters parameters = model.initial_parameters();
  train(model, parameters, corpus.tokens, number("--steps"), number("--batch"));
  write_samples(model, parameters, corpus, number("--samples"), number("--length"));
  if (!settings.save_path.empty()) firesteel::save_safetensors(settings.save_path, parameters);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
