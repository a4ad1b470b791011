#include "llm/model/write_weights.h"

#include "compiler/round_weights.h"
#include "formats/output_file.h"
#include "llm/model/manifest.h"
#include "llm/model/program.h"
#include "passes/rewrite/store_rounded.h"
#include "runtime/c_api/weights_file.h"
#include "runtime/executable/context.h"
#include "runtime/tensor/tensors.h"
#include "support/stack.h"

namespace firesteel::llm {

void write_weights(const std::string& archive, const std::string& folder,
                   const std::string& quantize) {
  const Options options = options_for(quantize, runtime::thread_count(0));
  pt2::Archive whole(io::Source::open(archive));
  const ModelProgram program = read_program(whole);
  rewrite::StoredWeights stored{.rounds_tables = true};
  runtime::Plan rounding;
  with_large_stack([&] {
    if (options.quantize) generate_graph(program.graph, options, "", nullptr, &stored);
    if (!stored.parts.empty()) rounding = compile_rounding(stored.rounding, options);
  });

  const auto count = static_cast<int>(stored.parts.size());
  const std::vector<runtime::Weight> weights =
      weights_with_parts(program.description.signature.weights, describe_parts(stored));
  runtime::Quantization quantization{quantize, count};
  for (const int input : stored.replaced) quantization.replaced.push_back(count + input);
  const runtime::ReadWeight read = runtime::with_rounded(
      std::span(weights).first(count), rounding,
      [&](int position) { return whole.read_tensor(program.description.stored[position]); },
      options.compile_threads);

  const runtime::WeightsLayout layout = runtime::lay_out_weights(weights, quantization);
  io::OutputFile file(folder + kWeightsFile);
  file.write(layout.header);
  for (const int position : layout.order) file.write(io::bytes_of(read(position)));
  file.commit();
}

}  // namespace firesteel::llm
