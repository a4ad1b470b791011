#include "llm/model/network.h"

#include <malloc.h>

#include <algorithm>
#include <array>

#include "compiler/make_executable.h"
#include "compiler/round_weights.h"
#include "llm/model/program.h"
#include "runtime/c_api/cpu.h"
#include "support/message.h"

namespace firesteel::llm {
namespace {

// The compiler chooses schedules by typical sizes, and those of a decode step are not a prompt's.
struct Variant {
  std::int64_t most_tokens;
  std::int64_t typical_tokens;
  std::int64_t typical_rows;
};
constexpr std::array kVariants = {Variant{32, 8, 8}, Variant{kMostContextTokens, 256, 8}};

std::span<const Variant> variants_of(const Manifest& manifest) {
  return std::span(kVariants).subspan(manifest.is_causal ? 0 : kVariants.size() - 1);
}

Graph specialised(const ModelProgram& program, const Variant& variant) {
  const std::vector<runtime::Symbol>& symbols = program.description.signature.symbols;
  const Replacement replace = [&](const Atom& atom) -> std::optional<Size> {
    if (atom.kind != Atom::Kind::Parameter || atom.id >= std::ssize(symbols)) return std::nullopt;
    const Range range{std::max<std::int64_t>(atom.range.low, 1),
                      std::min(atom.range.high, variant.most_tokens)};
    const std::int64_t hint =
        symbols[atom.id].input == 0 ? variant.typical_tokens : variant.typical_rows;
    return Size::parameter(atom.id, range, std::min(hint, range.high));
  };
  Graph graph = program.graph;
  change_sizes(graph, [&](const Size& size) { return substitute(size, replace); });
  return graph;
}

}  // namespace

Network::Network(const std::string& folder, int threads)
    : manifest_(read_manifest(folder)), threads_(threads) {
  const Options options = options_for(manifest_.quantize, threads);
  const std::string chosen(runtime::chosen_cpu());
  const Target target = chosen.empty() ? host_target() : named_target(chosen);
  vector_bytes_ = target.vector_bytes;
  io::about_file(folder + kProgramFile, [&] {
    const ModelProgram program =
        read_program(pt2::Archive(io::Source::open(folder + kProgramFile), /*has_weights=*/false));
    signature_ = program.description.signature;
    layers_ = program.layers;
    if (layers_.empty() == manifest_.is_causal ||
        signature_.inputs.size() != (manifest_.is_causal ? 3 : 1) ||
        (manifest_.is_causal && output_size() != manifest_.vocabulary_size)) {
      io::refuse("it does not belong to the folder's model.json. Export the model again");
    }
    for (const Variant& variant : variants_of(manifest_)) {
      std::vector<RoundedPart> parts;
      const CompiledGraph compiled =
          compile_for_rounded(specialised(program, variant), options, parts);
      log_times(folder, compiled.times);
      const runtime::Signature own{.weights = weights_with_parts(signature_.weights, parts),
                                   .outputs = signature_.outputs};
      calls_.emplace_back(*executables_.emplace_back(std::make_unique<const runtime::Executable>(
          own, code_of(compiled), nullptr, step_log())));
    }
  });
  std::vector<const runtime::Executable*> executables;
  for (const auto& executable : executables_) executables.push_back(executable.get());
  weights_ =
      std::make_unique<const PackedWeights>(folder, chosen.empty() ? target.cpu : chosen,
                                            manifest_.weights_sha256, executables, calls_, threads);
#ifdef __GLIBC__
  malloc_trim(0);  // It would keep what the parser and the compiler have freed.
#endif
}

void Network::run(std::span<const std::span<std::int64_t>> inputs, float* output, std::int64_t rows,
                  const paged::Step* step, const AttentionSizes& attention) {
  std::vector<Tensor> tensors;
  for (const std::span<std::int64_t> input : inputs) {
    tensors.push_back(Tensor::view(input.data(), DType::Int64, {std::ssize(input)}));
  }
  runtime::Sizes sizes = bind_sizes(signature_, tensors);
  if (sizes.shape_of(signature_.outputs[0])[0] != rows) {
    io::refuse("the program gives ", to_string(signature_.outputs), " for ", rows, " rows");
  }

  const std::span<const Variant> variants = variants_of(manifest_);
  std::size_t chosen = 0;
  while (variants[chosen].most_tokens < std::ssize(inputs[0])) ++chosen;
  runtime::Invocation& call = calls_[chosen];
  auto next = call.inputs().begin() + std::ssize(executables_[chosen]->signature().weights);
  for (const std::span<std::int64_t> input : inputs) *next++ = input.data();
  if (step != nullptr) {
    *next = const_cast<paged::Step*>(step);
    sizes.symbols.insert(sizes.symbols.end(),
                         {attention.early_tiles, attention.tiles, attention.scores});
  }
  call.outputs()[0] = output;
  call.run(sizes.symbols, threads_);
}

}  // namespace firesteel::llm
