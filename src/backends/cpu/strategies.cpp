#include "backends/cpu/strategies.h"

#include <algorithm>
#include <concepts>
#include <sstream>
#include <string>
#include <type_traits>

#include "support/text.h"

namespace firesteel::cpu {
namespace {

template <typename Setting>
concept Choice = std::is_enum_v<Setting>;

std::string show(bool /*is_on*/) { return "yes"; }
std::string show(std::signed_integral auto number) { return std::to_string(number); }
std::string show(Choice auto choice) {
  return names_of(choice).at(static_cast<std::size_t>(choice));
}
std::string show(Block block) { return std::to_string(block.value_or(0)); }
std::string show(const std::vector<std::int64_t>& numbers) {
  return join(numbers, [](std::int64_t number) { return std::to_string(number); }, "x");
}

void read(const std::string& /*word*/, bool& is_on) { is_on = true; }
void read(const std::string& word, int& number) { number = std::stoi(word); }
void read(const std::string& word, std::int64_t& number) { number = std::stoll(word); }
template <Choice Setting>
void read(const std::string& word, Setting& choice) {
  const auto names = names_of(choice);
  choice = static_cast<Setting>(std::find(names.begin(), names.end(), word) - names.begin());
}
void read(const std::string& word, Block& block) { block = std::stoll(word); }
void read(const std::string& word, std::vector<std::int64_t>& numbers) {
  std::istringstream parts(word);
  for (std::string part; std::getline(parts, part, 'x');) numbers.push_back(std::stoll(part));
}

template <std::size_t Position = 0>
TypedSchedule blank_of(const std::string& strategy) {
  if constexpr (Position < std::variant_size_v<TypedSchedule>) {
    using Typed = std::variant_alternative_t<Position, TypedSchedule>;
    return strategy == Typed::kStrategy ? Typed{} : blank_of<Position + 1>(strategy);
  } else {
    fail(ErrorKind::Internal, "the CPU has no strategy '{}'", strategy);
  }
}

}  // namespace

Schedule describe(TypedSchedule typed) {
  Schedule schedule;
  const auto add = [&]<typename Setting>(const char* name, const Setting& setting) {
    if (setting != Setting{}) schedule.settings.push_back({name, show(setting)});
  };
  std::visit(
      [&]<typename Typed>(Typed& own) {
        schedule.strategy = Typed::kStrategy;
        own.for_each_setting(add);
      },
      typed);
  return schedule;
}

TypedSchedule interpret(const Schedule& schedule) {
  TypedSchedule typed = blank_of(schedule.strategy);
  const auto fill = [&](const char* name, auto& setting) {
    const auto given = std::ranges::find(schedule.settings, name, &Schedule::Setting::name);
    if (given != schedule.settings.end()) read(given->value, setting);
  };
  std::visit([&](auto& own) { own.for_each_setting(fill); }, typed);
  return typed;
}

}  // namespace firesteel::cpu
