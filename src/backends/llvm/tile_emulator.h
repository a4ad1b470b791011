// AMX in plain arithmetic, for a target that emulates it. What would fault on the hardware ends the
// process here too, with the rule that was broken.
#pragma once

#include <cstdint>
#include <string_view>

#include "backends/vector_ir/tiles.h"

namespace firesteel::codegen::amx {

void configure(const vector_ir::TileConfiguration* configuration);
void release();
void zero(std::int64_t tile);
void load(std::int64_t tile, const char* address, std::int64_t stride);
void store(std::int64_t tile, char* address, std::int64_t stride);
void multiply_bfloat16(std::int64_t sums, std::int64_t left, std::int64_t right);
// The left bytes are unsigned, and the right ones signed.
void multiply_bytes(std::int64_t sums, std::int64_t left, std::int64_t right);

// On the calling thread.
bool is_configured();

// The function above that vector code calls by this name, or null.
void* find_operation(std::string_view callee);

}  // namespace firesteel::codegen::amx
