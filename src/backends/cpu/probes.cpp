#include "backends/cpu/probes.h"

#include <span>
#include <utility>

#include "backends/cpu/cpu_module.h"
#include "backends/vector_ir/builder.h"

namespace firesteel::cpu {
namespace {

using vector_ir::Register;

// A core reads faster from several places at once, as each gets a prefetcher.
constexpr int kStreams = 4;
constexpr int kVectorsInAStep = 2;

// Independent chains, enough to fill the multipliers (latency times ports) without spilling.
int chain_count(const Target& target) { return target.vector_registers * 3 / 4; }

Register buffer_of(vector_ir::Builder& builder) {
  return load_address(builder.argument(0, {.is_address = true}), 0, DType::Float32);
}

// Storing them keeps the work that made them.
void store_all(Register data, std::span<const vector_ir::Variable> values) {
  for (int i = 0; i < std::ssize(values); ++i) {
    const Register value = values[i].get();
    store(offset(data, i * value.lanes()), value);
  }
}

vector_ir::Function write_computing(const Target& target) {
  const int lanes = target.lanes(DType::Float32);
  vector_ir::Builder builder;
  const Register data = buffer_of(builder);
  const Register factor = load(data, lanes);
  std::vector<vector_ir::Variable> chains;
  for (int i = 1; i <= chain_count(target); ++i) {
    chains.emplace_back(load(offset(data, i * lanes), lanes));
  }
  builder.loop(0, builder.argument(3, {}), 1, [&](Register) {
    for (const vector_ir::Variable& chain : chains)
      chain.set(multiply_add(factor, factor, chain.get()));
  });
  store_all(data, chains);
  return std::move(builder).finish("measure_computing");
}

vector_ir::Function write_reading(const Target& target) {
  const int lanes = target.lanes(DType::Float32);
  vector_ir::Builder builder;
  const Register data = buffer_of(builder);
  const Register bytes = load(builder.argument(1, {.is_address = true}));
  const Register length = bytes / (kStreams * byte_size(DType::Float32));
  std::vector<vector_ir::Variable> sums;
  while (std::ssize(sums) < std::ptrdiff_t{kStreams} * kVectorsInAStep) {
    sums.emplace_back(builder.constant({DType::Float32, lanes}, 0.0));
  }
  builder.loop(0, builder.argument(3, {}), 1, [&](Register) {
    builder.loop(0, length, kVectorsInAStep * lanes, [&](Register at) {
      for (int i = 0; i < std::ssize(sums); ++i) {
        const Register stream = offset(data, length * (i / kVectorsInAStep));
        sums[i].set(sums[i].get() +
                    load(offset(stream, at + (i % kVectorsInAStep * lanes)), lanes));
      }
    });
  });
  store_all(data, sums);
  return std::move(builder).finish("measure_reading");
}

}  // namespace

Probes write_probes(const Target& target) {
  const vector_ir::Function computing = write_computing(target);
  const vector_ir::Function reading = write_reading(target);
  auto code = std::make_unique<CpuModule>(target, "");
  code->add(computing);
  code->add(reading);
  return {std::move(code), computing.name, 2.0 * target.lanes(DType::Float32) * chain_count(target),
          reading.name};
}

}  // namespace firesteel::cpu
