#include "frontends/pt2/expression.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <utility>

#include "support/text.h"

namespace firesteel::pt2 {
namespace {

struct Infix {
  std::string_view token;
  std::string_view operation;
  int precedence;
};

constexpr int kNotPrecedence = 3;
constexpr int kComparisonPrecedence = 4;
constexpr int kSignPrecedence = 10;

// A token stands before any that it starts with.
constexpr auto kInfixes = std::to_array<Infix>({{"or", "or_", 1},
                                                {"and", "and_", 2},
                                                {"==", "eq", 4},
                                                {"!=", "ne", 4},
                                                {"<<", "lshift", 7},
                                                {">>", "rshift", 7},
                                                {"<=", "le", 4},
                                                {">=", "ge", 4},
                                                {"<", "lt", 4},
                                                {">", "gt", 4},
                                                {"|", "or_", 5},
                                                {"&", "and_", 6},
                                                {"+", "add", 8},
                                                {"-", "sub", 8},
                                                {"**", "pow", 11},
                                                {"*", "mul", 9},
                                                {"//", "floordiv", 9},
                                                {"/", "truediv", 9},
                                                {"%", "mod", 9}});

// Each operation with the functions that stand for it, between spaces.
constexpr auto kFunctions = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"pos", " Integer Identity cast_symbool_to_symint_guardless "},
     {"add", " Add "},
     {"mul", " Mul "},
     {"floordiv", " FloorDiv CleanDiv "},
     {"mod", " Mod PythonMod "},
     {"truediv", " Rational IntTrueDiv FloatTrueDiv "},
     {"pow", " Pow PowByNatural FloatPow "},
     {"lshift", " LShift "},
     {"rshift", " RShift "},
     {"min", " Min min torch.sym_min "},
     {"max", " Max max torch.sym_max "},
     {"abs", " Abs abs "},
     {"floor", " floor FloorToInt math.floor "},
     {"ceil", " ceiling CeilToInt math.ceil "},
     {"trunc", " TruncToInt TruncToFloat math.trunc int torch.sym_int "},
     {"sqrt", " OpaqueUnaryFn_sqrt torch._sym_sqrt math.sqrt "},
     {"float", " ToFloat float torch.sym_float "},
     {"eq", " Equality Eq "},
     {"ne", " Unequality Ne "},
     {"le", " LessThan "},
     {"ge", " GreaterThan "},
     {"lt", " StrictLessThan "},
     {"gt", " StrictGreaterThan "},
     {"and_", " And "},
     {"or_", " Or "},
     {"not_", " Not torch.sym_not "},
     {"ite", " Where torch.sym_ite "}});

bool is_word_character(char character) {
  return std::isalnum(static_cast<unsigned char>(character)) != 0 || character == '_';
}

Fraction calculate_on(std::string_view operation, std::initializer_list<Fraction> operands) {
  return calculate(operation, operands);
}

class ExpressionParser {
 public:
  ExpressionParser(std::string_view expression, const Names& names)
      : whole_(expression), rest_(expression), names_(names) {}

  Fraction parse() {
    Fraction result = conditional();
    skip_spaces();
    if (!rest_.empty()) unreadable();
    return result;
  }

 private:
  [[noreturn]] void unreadable() const {
    fail(ErrorKind::Unsupported, "the size expression {} is not understood", whole_.substr(0, 200));
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size())); }

  bool sees(std::string_view token) {
    skip_spaces();
    return rest_.starts_with(token) &&
           !(is_word_character(token.back()) && rest_.size() > token.size() &&
             is_word_character(rest_[token.size()]));
  }

  bool take(std::string_view token) {
    if (!sees(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) unreadable();
  }

  std::string take_characters(std::size_t count) {
    std::string taken(rest_.substr(0, count));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string word() {
    skip_spaces();
    const auto length = std::ranges::find_if_not(rest_, is_word_character) - rest_.begin();
    if (length == 0) unreadable();
    return take_characters(length);
  }

  std::string quoted() {
    const std::string_view quote = sees("'") ? "'" : "\"";
    expect(quote);
    std::string contents = take_characters(rest_.find(quote));
    expect(quote);
    return contents;
  }

  Fraction number(std::string_view& digits) const {
    const char* const end = digits.data() + digits.size();
    std::uint64_t integer = 0;
    double real = 0;
    const auto as_integer = std::from_chars(digits.data(), end, integer);
    const auto as_real = std::from_chars(digits.data(), end, real);
    if (as_real.ec != std::errc{}) unreadable();
    digits.remove_prefix(as_real.ptr - digits.data());
    const bool is_whole = as_integer.ptr == as_real.ptr && as_integer.ec == std::errc{};
    return is_whole ? fraction_of(integer) : fraction_of(real);
  }

  Fraction conditional() {
    Fraction value = operators(0);
    if (!take("if")) return value;
    const Fraction condition = operators(0);
    expect("else");
    return calculate_on("ite", {condition, value, operators(0)});
  }

  // As far as operators bind more tightly than `precedence`.
  Fraction operators(int precedence) {
    if (++depth_ > kMostExpressionDepth) {
      fail(ErrorKind::Unsupported, "a size expression nests deeper than the limit of {} levels",
           kMostExpressionDepth);
    }
    Fraction left = operand();
    std::optional<Fraction> compared;  // In a < b < c, the second comparison starts from b.
    while (true) {
      const auto* const infix =
          std::ranges::find_if(kInfixes, [&](const Infix& entry) { return sees(entry.token); });
      if (infix == kInfixes.end() || infix->precedence <= precedence) break;
      take(infix->token);
      const Fraction right = operators(infix->precedence - (infix->operation == "pow" ? 1 : 0));
      const bool compares = infix->precedence == kComparisonPrecedence;
      left = compares && compared
                 ? calculate_on("and_", {left, calculate_on(infix->operation, {*compared, right})})
                 : calculate_on(infix->operation, {left, right});
      compared = compares ? std::optional(right) : std::nullopt;
    }
    --depth_;
    return left;
  }

  Fraction operand() {
    if (take("not")) return calculate_on("not_", {operators(kNotPrecedence)});
    if (take("-")) return calculate_on("neg", {operators(kSignPrecedence)});
    if (take("(")) {
      Fraction inner = conditional();
      expect(")");
      return inner;
    }
    if (!rest_.empty() && std::isdigit(static_cast<unsigned char>(rest_[0])) != 0) {
      return number(rest_);
    }
    if (take("True") || take("true")) return {1};
    if (take("False") || take("false")) return {0};
    if (take("L")) return {names_.input(input_property())};
    std::string name = word();
    while (take(".")) name += "." + word();
    return take("(") ? function(name) : Fraction{names_.symbol(name)};
  }

  InputProperty input_property() {
    InputProperty input;
    while (true) {
      if (take("[")) {
        input.path.push_back(sees("'") || sees("\"") ? quoted() : word());
        expect("]");
      } else if (take(".")) {
        input.path.push_back(word());
        if (take("(")) break;
      } else {
        return input;
      }
    }
    expect(")");
    input.property = std::move(input.path.back());
    input.path.pop_back();
    if (take("[")) {
      input.axis = number(rest_).integer().constant();
      expect("]");
    }
    return input;
  }

  // Piecewise(ExprCondPair(a, condition), ..., ExprCondPair(z, true)), after its opening bracket.
  Fraction piecewise() {
    std::vector<std::pair<Fraction, Fraction>> cases;
    for (bool more = true; more; more = take(",")) {
      expect("ExprCondPair(");
      Fraction value = conditional();
      expect(",");
      cases.emplace_back(std::move(value), conditional());
      expect(")");
    }
    expect(")");
    Fraction result = cases.back().first;
    for (auto earlier = cases.rbegin() + 1; earlier != cases.rend(); ++earlier) {
      result = calculate_on("ite", {earlier->second, earlier->first, result});
    }
    return result;
  }

  // The opening bracket has been taken.
  Fraction function(const std::string& name) {
    if (name == "Piecewise") return piecewise();
    if (name == "Symbol" || name == "Float") {
      const std::string contents = quoted();
      take_characters(rest_.find(')'));  // Assumptions, or a precision.
      expect(")");
      std::string_view digits = contents;
      return name == "Symbol" ? Fraction{names_.symbol(contents)} : number(digits);
    }
    std::vector<Fraction> operands = {conditional()};
    while (take(",")) operands.push_back(conditional());
    expect(")");
    if (name == "CeilDiv") return calculate_on("ceil", {calculate("truediv", operands)});
    if (name == "ModularIndexing" && operands.size() == 3) {
      return calculate_on("mod",
                          {calculate_on("floordiv", {operands[0], operands[1]}), operands[2]});
    }
    for (const auto& [operation, functions] : kFunctions) {
      if (functions.find(" " + name + " ") != std::string_view::npos) {
        return calculate(operation, operands);
      }
    }
    unreadable();
  }

  std::string_view whole_;
  std::string_view rest_;
  const Names& names_;
  int depth_ = 0;
};

}  // namespace

Fraction parse_expression(std::string_view expression, const Names& names) {
  return ExpressionParser(expression, names).parse();
}

}  // namespace firesteel::pt2
