#include "backends/vector_ir/function.h"

#include <bit>
#include <cstddef>

#include "support/text.h"

namespace firesteel::vector_ir {
namespace {

std::string immediate_text(const Function& function, const Instruction& instruction) {
  const Number& number = instruction.immediate;
  switch (instruction.opcode) {
    case Opcode::Argument:
    case Opcode::Constant:
    case Opcode::LoadAddress:
    case Opcode::Prefetch: return std::visit([](auto value) { return text(" {}", value); }, number);
    case Opcode::Intrinsic:
    case Opcode::Call: return " " + function.callees[std::get<0>(number)];
    case Opcode::Shuffle:
      return text(" [{}]", join(function.shuffles[std::get<0>(number)],
                                [](int pick) { return std::to_string(pick); }));
    default: return "";
  }
}

template <typename T>
void append_bytes(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace

std::string_view name_of(Opcode opcode) {
#define FIRESTEEL_NAME(name) #name,
  static constexpr std::array kNames = {FIRESTEEL_OPCODES(FIRESTEEL_NAME)};
#undef FIRESTEEL_NAME
  return kNames[static_cast<std::size_t>(opcode)];
}

std::string to_string(Type type) {
  if (type.is_address) return text("{}*", name_of(type.dtype));
  if (type.lanes == 1) return std::string(name_of(type.dtype));
  return text("{}x{}", name_of(type.dtype), type.lanes);
}

std::string to_string(const Function& function) {
  std::string lines = function.name + ":\n";
  std::size_t depth = 1;
  for (std::size_t id = 0; id < function.instructions.size(); ++id) {
    const Instruction& instruction = function.instructions[id];
    const Opcode opcode = instruction.opcode;
    if (opcode == Opcode::Else || opcode == Opcode::End) --depth;
    lines.append(2 * depth, ' ');
    if (!has_effects(opcode) || opcode == Opcode::Call || opcode == Opcode::For) {
      lines += text("%{}: {} = ", id, to_string(instruction.type));
    }
    lines += name_of(opcode);
    for (const int operand : instruction.operands) {
      if (operand >= 0) lines += text(" %{}", operand);
    }
    lines += immediate_text(function, instruction) + "\n";
    if (opcode == Opcode::For || opcode == Opcode::If || opcode == Opcode::Else) ++depth;
  }
  return lines;
}

std::string fingerprint(const Function& function) {
  struct Packed {
    Opcode opcode;
    DType dtype;
    std::uint8_t is_address;
    std::uint8_t is_real;
    int lanes;
    std::array<int, 4> operands;
    std::uint64_t immediate;
  };
  static_assert(std::has_unique_object_representations_v<Packed>);

  std::string bytes;
  bytes.reserve(function.instructions.size() * sizeof(Packed));
  append_bytes(bytes, function.instructions.size());
  for (const auto& [opcode, type, operands, immediate] : function.instructions) {
    const auto bits = [](auto value) { return std::bit_cast<std::uint64_t>(value); };
    append_bytes(bytes, Packed{opcode, type.dtype, type.is_address, immediate.index() == 1,
                               type.lanes, operands, std::visit(bits, immediate)});
  }
  append_bytes(bytes, function.shuffles.size());
  for (const std::vector<int>& picks : function.shuffles) {
    append_bytes(bytes, picks.size());
    for (const int pick : picks) append_bytes(bytes, pick);
  }
  for (const std::string& callee : function.callees) bytes += callee + '\0';
  return bytes;
}

}  // namespace firesteel::vector_ir
