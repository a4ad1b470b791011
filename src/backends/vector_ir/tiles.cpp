#include "backends/vector_ir/tiles.h"

#include <string>
#include <vector>

namespace firesteel::vector_ir {
namespace {

// `name` is what follows "llvm.x86." in the intrinsic's.
void operate(Builder& builder, std::string_view name, std::initializer_list<int> tiles,
             std::initializer_list<Register> others = {}) {
  std::vector<Register> arguments;
  for (const std::int64_t tile : tiles) arguments.push_back(builder.index(tile));
  arguments.insert(arguments.end(), others);
  builder.call(std::string(kTilePrefix).append(name), {}, arguments);
}

void transfer(std::string_view name, int tile, Register address, const Operand& stride) {
  Builder& builder = *address.builder;
  operate(builder, name, {tile}, {address, builder.index(byte_size(address.dtype())) * stride});
}

}  // namespace

void configure_tiles(Builder& builder) { operate(builder, "ldtilecfg", {}); }
void release_tiles(Builder& builder) { operate(builder, "tilerelease", {}); }
void zero_tile(Builder& builder, int tile) { operate(builder, "tilezero", {tile}); }

void load_tile(int tile, Register address, Operand stride) {
  transfer("tileloadd64", tile, address, stride);
}

void store_tile(int tile, Register address, Operand stride) {
  transfer("tilestored64", tile, address, stride);
}

void multiply_tiles(Builder& builder, std::string_view instruction, int sums, int left, int right) {
  operate(builder, instruction, {sums, left, right});
}

}  // namespace firesteel::vector_ir
