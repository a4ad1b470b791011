// From PTX as LLVM writes it to decoded kernels.
#include <algorithm>
#include <cctype>
#include <stdexcept>
#include <unordered_map>

#include "emulator/emulator.h"
#include "emulator/kernel.h"

namespace firesteel::emulator {
namespace {

using Kind = Instruction::Kind;

constexpr std::string_view kBlanks = " \t\r\n";

std::string_view trimmed(std::string_view text, std::string_view before = kBlanks) {
  text.remove_prefix(std::min(text.find_first_not_of(before), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

// Takes the start of `text` off it, up to one of these marks.
std::string_view take_until(std::string_view& text, std::string_view marks) {
  const std::string_view taken = text.substr(0, text.find_first_of(marks));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return trimmed(taken);
}

[[noreturn]] void reject(std::string_view text) {
  throw std::runtime_error("the emulator does not know: " + std::string(text));
}

class Parser {
 public:
  Parser(Kernel& kernel, std::string_view parameters, std::string_view shared_name)
      : kernel_(kernel) {
    registers_ = {{"%tid.x", Kernel::ThreadNumber}, {"%ctaid.x", Kernel::BlockNumber}};
    while (!trimmed(parameters).empty()) {
      const std::string_view declaration = take_until(parameters, ",");
      if (!declaration.starts_with(".param .u64 ")) reject(declaration);
      registers_[declaration.substr(declaration.rfind(' ') + 1)] =
          Kernel::FirstParameter + kernel.parameter_count++;
    }
    kernel.register_count = Kernel::FirstParameter + kernel.parameter_count;
    kernel.constants.emplace_back(registers_[shared_name] = kernel.register_count++,
                                  Kernel::kSharedStart);
  }

  void parse(std::string_view body) {
    while (!body.empty()) {
      // The braces of inner scopes mean nothing here.
      std::string_view statement = trimmed(take_until(body, ";"), " \t\r\n{}");
      while (statement.starts_with('$')) {
        labels_[take_until(statement, ":")] = static_cast<int>(kernel_.instructions.size());
        statement = trimmed(statement, " \t\r\n{}");
      }
      if (statement.empty() || statement.starts_with(".reg") || statement.starts_with(".pragma"))
        continue;
      kernel_.instructions.push_back(decode(statement));
    }
    for (const auto& [position, label] : branches_)
      kernel_.instructions[position].target = labels_.at(label);
  }

 private:
  int register_of(std::string_view word) {
    const auto [entry, is_new] = registers_.try_emplace(word, kernel_.register_count);
    if (!is_new) return entry->second;
    const std::string digits(word);
    if (word.starts_with("0f") || word.starts_with("0d")) {
      kernel_.constants.emplace_back(entry->second, std::stoull(digits.substr(2), nullptr, 16));
    } else if (word[0] == '-' || std::isdigit(word[0]) != 0) {
      kernel_.constants.emplace_back(entry->second, std::stoull(digits, nullptr, 0));
    } else if (word.find('.') != std::string_view::npos) {
      reject(word);
    }
    return kernel_.register_count++;
  }

  static void decode_name(std::string_view name, Instruction& instruction) {
    while (!name.empty()) {
      const std::string& part = instruction.name.emplace_back(take_until(name, "."));
      if (part == "pred") {
        instruction.types.push_back({'p', 1});
      } else if (part.starts_with("bf16")) {
        instruction.types.push_back({'g', 16});
      } else if (part.size() > 1 &&
                 std::string_view("busf").find(part[0]) != std::string_view::npos &&
                 std::isdigit(part[1]) != 0) {
        instruction.types.push_back({part[0], std::stoi(part.substr(1))});
      }
    }
    static const std::unordered_map<std::string_view, Kind> kinds = {
        {"ld", Kind::Load},
        {"st", Kind::Store},
        {"red", Kind::Reduce},
        {"bra", Kind::Branch},
        {"ret", Kind::Return},
        {"bar", Kind::Barrier},
        {"shfl", Kind::Shuffle},
        {"cp", Kind::StartCopy},
        {"ldmatrix", Kind::LoadMatrices},
        {"mma", Kind::MultiplyMatrices}};
    if (const auto found = kinds.find(instruction.name[0]); found != kinds.end())
      instruction.kind = found->second;
    if (instruction.has("commit_group")) instruction.kind = Kind::EndGroup;
    if (instruction.has("wait_group")) instruction.kind = Kind::WaitForCopies;
    instruction.is_shared = instruction.has("shared");
  }

  void decode_operands(std::string_view rest, Instruction& instruction) {
    const Kind kind = instruction.kind;
    bool is_result = kind != Kind::WaitForCopies && kind != Kind::Barrier;
    for (; !(rest = trimmed(rest, " \t,")).empty(); is_result = false) {
      if (rest[0] == '[') {
        std::string_view address = take_until(rest, "]").substr(1);
        const int base = register_of(take_until(address, "+"));
        instruction.addresses.emplace_back(base,
                                           address.empty() ? 0 : std::stoll(std::string(address)));
        continue;
      }
      std::string_view list =
          rest[0] == '{' ? take_until(rest, "}").substr(1) : take_until(rest, ",");
      while (!list.empty()) {
        (is_result ? instruction.results : instruction.operands)
            .push_back(register_of(take_until(list, ",")));
      }
    }
  }

  Instruction decode(std::string_view statement) {
    Instruction instruction{.text = std::string(statement)};
    if (statement[0] == '@') {
      const std::string_view guard = take_until(statement, kBlanks);
      instruction.is_guard_negated = guard[1] == '!';
      instruction.guard = register_of(trimmed(guard, "@!"));
      statement = trimmed(statement);
    }
    decode_name(take_until(statement, kBlanks), instruction);
    if (instruction.kind == Kind::Branch) {
      branches_.emplace_back(kernel_.instructions.size(), trimmed(statement));
      return instruction;
    }
    decode_operands(statement, instruction);
    if (instruction.has("param")) {
      // A parameter is a register like any other, of which a part may be read.
      const auto [parameter, displacement] = instruction.addresses.at(0);
      kernel_.constants.emplace_back(kernel_.register_count, 8 * displacement);
      instruction.operands = {parameter, kernel_.register_count++};
      instruction.kind = Kind::Lanewise;
    }
    if (instruction.name[0] == "mov" && instruction.results.size() > 1)
      instruction.kind = Kind::Split;
    const bool accesses = instruction.kind >= Kind::Load && instruction.kind <= Kind::StartCopy;
    if (accesses && !instruction.is_shared && !instruction.has("global")) reject(instruction.text);
    if (instruction.kind == Kind::Lanewise) {
      instruction.lanewise = find_lanewise(instruction);
      if (instruction.lanewise == nullptr || instruction.results.size() != 1)
        reject(instruction.text);
    }
    return instruction;
  }

  Kernel& kernel_;
  std::unordered_map<std::string_view, int> registers_;
  std::unordered_map<std::string_view, int> labels_;
  std::vector<std::pair<std::size_t, std::string_view>> branches_;
};

// What lies between the first `start` in `text` and the next of these marks.
std::string_view after(std::string_view text, std::string_view start, std::string_view marks) {
  const std::size_t found = text.find(start);
  text.remove_prefix(found == std::string_view::npos ? text.size() : found + start.size());
  return take_until(text, marks);
}

}  // namespace

bool Instruction::has(std::string_view modifier) const {
  return std::ranges::find(name, modifier) != name.end();
}

Module::Module(std::string_view ptx) {
  constexpr std::string_view kEntry = ".visible .entry ";
  if (ptx.find(".version") == std::string_view::npos) reject(ptx.substr(0, 40));
  const std::string_view shared_name = after(ptx, ".extern .shared .align 128 .b8 ", "[");
  for (std::size_t start = ptx.find(kEntry); start != std::string_view::npos;) {
    const std::size_t first = start + kEntry.size();
    start = ptx.find(kEntry, first);
    std::string_view text = ptx.substr(first, start - first);
    const auto kernel = std::make_shared<Kernel>();
    kernel->symbol = take_until(text, "(");
    Parser parser(*kernel, take_until(text, ")"), shared_name);
    const std::string_view most = after(take_until(text, "{"), ".maxntid", ",");
    if (!most.empty()) kernel->most_threads = std::stoi(std::string(most));
    parser.parse(text);
    kernels_[kernel->symbol] = kernel;
  }
}

const Kernel* Module::find(std::string_view symbol) const {
  const auto found = kernels_.find(symbol);
  return found == kernels_.end() ? nullptr : found->second.get();
}

int parameter_count(const Kernel& kernel) { return kernel.parameter_count; }

}  // namespace firesteel::emulator
