#include "backends/cuda/emit/ptx.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <string>
#include <utility>

#include "backends/cuda/device.h"
#include "support/text.h"

namespace firesteel::cuda {

Address Address::operator+(std::int64_t bytes) const {
  return {base, displacement + bytes, static_cast<int>(std::gcd<std::int64_t>(alignment, bytes))};
}

namespace ptx {
namespace {

using vector_ir::Builder;

constexpr int kWordBytes = 4;

// One piece of assembly. Its methods take an operand, and give its name in the text.
class Assembly {
 public:
  explicit Assembly(Builder& builder, DType dtype = DType::Int32, int results = 0)
      : builder_(builder), result_{dtype, results}, next_(results) {}

  std::string results() const { return names(0, result_.lanes); }
  std::string take(const Pack& values) {
    const int count = static_cast<int>(values.size());
    Register joined = splat(values[0], count);
    for (int i = 1; i < count; ++i) joined = insert_lane(joined, i, values[i]);
    operands_.push_back(joined);
    return names(std::exchange(next_, next_ + count), count);
  }
  std::string take(Register value) { return take(Pack{value}); }
  std::string take(const Address& address) {
    if (!std::in_range<std::int32_t>(address.displacement)) {
      return text("[{}]", take(address.base + address.displacement));
    }
    return text("[{}+{}]", take(address.base), address.displacement);
  }
  std::string take_guard(Register guard) {
    return guard && !guard.known() ? text("@{} ", take(guard)) : "";
  }

  Pack run(const std::string& code, bool has_effects = true) {
    const Register joined = builder_.assembly(code, result_, operands_, has_effects);
    Pack results;
    for (int i = 0; i < result_.lanes; ++i) results.push_back(extract(joined, i));
    return results;
  }

 private:
  static std::string names(int first, int count) {
    std::string list = text("${}", first);
    for (int i = 1; i < count; ++i) list += text(", ${}", first + i);
    return count > 1 ? "{" + list + "}" : list;
  }

  Builder& builder_;
  vector_ir::Type result_;
  int next_;
  Pack operands_;
};

bool never_holds(Register guard) {
  const std::optional<Number> known = guard ? guard.known() : std::nullopt;
  return known && as_double(*known) == 0;
}

// How one instruction moves some elements. Those of less than a word travel inside words.
struct Access {
  Access(const Address& address, DType dtype, int most)
      : bytes(
            std::max(std::gcd(std::gcd(address.alignment, kWidestAccess), most * byte_size(dtype)),
                     byte_size(dtype))),
        count(bytes / byte_size(dtype)),
        word(byte_size(dtype) < kWordBytes ? DType::Int32 : dtype),
        words(std::max(bytes / byte_size(word), 1)),
        name(text("{}{}.{}{}", address.base.dtype() == DType::Int32 ? "shared" : "global",
                  words > 1 ? text(".v{}", words) : "", bytes < kWordBytes ? 'u' : 'b',
                  8 * bytes / words)) {}

  int bytes;
  int count;
  DType word;
  int words;
  std::string name;
};

Register join_into_word(std::span<const Register> elements) {
  const int size = byte_size(elements[0].dtype());
  if (size >= kWordBytes) return elements[0];
  Register word;
  for (int i = 0; i < std::ssize(elements); ++i) {
    const Register own = size == 2 ? bitcast(elements[i], DType::Int16) : elements[i];
    const Register bits = (convert(own, DType::Int32) & ((1 << (8 * size)) - 1)) << (8 * size * i);
    word = word ? word | bits : bits;
  }
  return word;
}

// Applies an operation on words to a value of any dtype.
Register by_words(Register x, const std::function<Register(Register)>& move) {
  const DType dtype = x.dtype();
  if (byte_size(dtype) == kWordBytes) return move(x);
  if (byte_size(dtype) < kWordBytes) return split_word(move(join_into_word({&x, 1})), dtype, 1)[0];
  const Register bits = bitcast(x, DType::Int64);
  const auto moved = [&](Register half) {
    return convert(move(convert(half, DType::Int32)), DType::Int64);
  };
  const Register low = moved(bits) & 0xffffffff;
  return bitcast(low | (moved(bits >> 32) << 32), dtype);
}

const char* name_of_half(DType half) { return half == DType::BFloat16 ? "bf16" : "f16"; }

}  // namespace

Register apply(std::string_view name, DType result, const Pack& operands) {
  Assembly assembly(*operands[0].builder, result, 1);
  std::string code = text("{} $0", name);
  for (const Register operand : operands) code += ", " + assembly.take(operand);
  return assembly.run(code + ";", false)[0];
}

Register special(Builder& builder, std::string_view name) {
  return Assembly(builder, DType::Int32, 1).run(text("mov.u32 $0, {};", name), false)[0];
}

Pack split_word(Register word, DType dtype, int count) {
  const int size = byte_size(dtype);
  if (size >= kWordBytes) return {word};
  Pack elements;
  for (int i = 0; i < count; ++i) {
    const Register bits = convert(word >> (8 * size * i), size == 2 ? DType::Int16 : DType::UInt8);
    elements.push_back(bitcast(bits, dtype));
  }
  return elements;
}

Pack load(const Address& address, DType dtype, int count, Register guard) {
  Builder& builder = *address.base.builder;
  if (never_holds(guard)) return Pack(count, builder.constant({dtype}, std::int64_t{0}));
  const Access access(address, dtype, count);
  Pack values;
  for (int done = 0; done < count; done += access.count) {
    Assembly assembly(builder, access.word, access.words);
    const std::string predicate = assembly.take_guard(guard);
    std::string code;
    for (int i = 0; !predicate.empty() && i < access.words; ++i) {
      code += text("mov.b{} ${}, 0; ", 8 * byte_size(access.word), i);
    }
    code += text("{}ld.{} {}, {};", predicate, access.name, assembly.results(),
                 assembly.take(address + (std::int64_t{done} * byte_size(dtype))));
    for (const Register word : assembly.run(code)) {
      std::ranges::copy(split_word(word, dtype, access.count / access.words),
                        std::back_inserter(values));
    }
  }
  return values;
}

void store(const Address& address, const Pack& values, Register guard) {
  if (never_holds(guard)) return;
  const DType dtype = values[0].dtype();
  const Access access(address, dtype, static_cast<int>(values.size()));
  const int in_a_word = access.count / access.words;
  for (int done = 0; done < std::ssize(values); done += access.count) {
    Pack words;
    for (int i = 0; i < access.count; i += in_a_word) {
      words.push_back(join_into_word(std::span(values).subspan(done + i, in_a_word)));
    }
    Assembly assembly(*address.base.builder);
    assembly.run(text("{}st.{} {}, {};", assembly.take_guard(guard), access.name,
                      assembly.take(address + (std::int64_t{done} * byte_size(dtype))),
                      assembly.take(words)));
  }
}

void reduce_into(const Address& address, std::string_view operation, Register value,
                 Register guard) {
  if (never_holds(guard)) return;
  const char integer = operation == "add" ? 'u' : 's';
  Assembly assembly(*value.builder);
  assembly.run(text("{}red.global.{}.{}{} {}, {};", assembly.take_guard(guard), operation,
                    is_float(value.dtype()) ? 'f' : integer, 8 * byte_size(value.dtype()),
                    assembly.take(address), assembly.take(value)));
}

void start_copy(const Address& to, const Address& from, int bytes, Register guard) {
  Builder& builder = *to.base.builder;
  const Register all = builder.constant({DType::Int32}, std::int64_t{bytes});
  Assembly assembly(builder);
  // Only the widest copies may pass by the first-level cache.
  assembly.run(text("cp.async.{}.shared.global {}, {}, {}{};", bytes == kWidestAccess ? "cg" : "ca",
                    assembly.take(to), assembly.take(from), bytes,
                    guard ? ", " + assembly.take(select(guard, all, 0)) : ""));
}

void end_group_of_copies(Builder& builder) { Assembly(builder).run("cp.async.commit_group;"); }

void wait_for_copies(Builder& builder, int groups) {
  Assembly(builder).run(text("cp.async.wait_group {};", groups));
}

void barrier(Builder& builder) { Assembly(builder).run("bar.sync 0;"); }

Register exchange(Register x, int bits) {
  return by_words(x, [&](Register word) {
    Assembly assembly(*x.builder, word.dtype(), 1);
    return assembly.run(
        text("shfl.sync.bfly.b32 $0, {}, {}, 31, -1;", assembly.take(word), bits))[0];
  });
}

Register read_from_thread(Register x, Register thread) {
  return by_words(x, [&](Register word) {
    Assembly assembly(*x.builder, word.dtype(), 1);
    return assembly.run(text("shfl.sync.idx.b32 $0, {}, {}, 31, -1;", assembly.take(word),
                             assembly.take(thread)))[0];
  });
}

Pack load_matrices(const Address& row, bool is_transposed) {
  Assembly assembly(*row.base.builder, DType::Int32, 4);
  return assembly.run(text("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {}, {};",
                           is_transposed ? ".trans" : "", assembly.results(), assembly.take(row)));
}

Pack multiply_matrices(DType half, const Pack& a, const Pack& b, const Pack& c) {
  Assembly assembly(*a[0].builder, DType::Float32, 4);
  return assembly.run(text("mma.sync.aligned.m16n8k16.row.col.f32.{0}.{0}.f32 {1}, {2}, {3}, {4};",
                           name_of_half(half), assembly.results(), assembly.take(a),
                           assembly.take(b), assembly.take(c)));
}

Register round_pair(DType half, Register low, Register high) {
  return apply(text("cvt.rn.{}x2.f32", name_of_half(half)), DType::Int32, {high, low});
}

}  // namespace ptx
}  // namespace firesteel::cuda
