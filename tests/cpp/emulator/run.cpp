// The threads of a grid, and the instructions that touch memory or other threads.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <stdexcept>
#include <utility>

#include "emulator/emulator.h"
#include "emulator/kernel.h"
#include "emulator/memory.h"

namespace firesteel::emulator {
namespace {

using Kind = Instruction::Kind;
using Mask = std::uint32_t;
constexpr Mask kAll = ~Mask{0};

template <typename Visit>
void for_each_lane(Mask mask, Visit visit) {
  for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
}

// Threads of a warp that go the same way.
struct Path {
  int position;
  Mask mask;
};

struct Copy {
  std::uint64_t to;
  const std::byte* from;
  int bytes;
  int bytes_read;  // The rest are zeros.
  int group;
};

struct Warp {
  int first_thread;
  std::vector<Lanes> registers;
  int position = 0;
  bool has_returned = false;
  std::array<std::vector<Copy>, kWarp> copies;
  std::array<int, kWarp> groups{};
};

class Machine {
 public:
  Machine(const Kernel& kernel, const Launch& launch)
      : kernel_(kernel),
        launch_(launch),
        random_(launch.seed),
        global_(launch),
        shared_(launch.shared_bytes) {
    for (int first = 0; first < launch.threads; first += kWarp) {
      std::vector<Lanes>& registers =
          warps_.emplace_back(Warp{first, std::vector<Lanes>(kernel.register_count)}).registers;
      std::iota(registers[Kernel::ThreadNumber].begin(), registers[Kernel::ThreadNumber].end(),
                first);
      for (int i = 0; i < kernel.parameter_count; ++i) {
        registers[Kernel::FirstParameter + i].fill(
            *static_cast<const std::uint64_t*>(launch.parameters[i]));
      }
      for (const auto& [id, value] : kernel.constants) registers[id].fill(value);
    }
  }

  Traffic run() {
    std::vector<std::int64_t> blocks(launch_.blocks);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::ranges::shuffle(blocks, random_);
    for (const std::int64_t block : blocks) {
      try {
        run_block(block);
      } catch (const std::runtime_error& error) {
        throw std::runtime_error(kernel_.symbol + ", block " + std::to_string(block) + ": " +
                                 error.what() + ", at " + current_->text);
      }
    }
    return traffic_;
  }

 private:
  void run_block(std::int64_t block) {
    shared_.start_block();
    std::vector<Warp*> order;
    for (Warp& warp : warps_) {
      warp.registers[Kernel::BlockNumber].fill(block);
      warp.position = 0;
      warp.has_returned = false;
      order.push_back(&warp);
    }
    for (; !order[0]->has_returned; shared_.pass_barrier()) {
      std::ranges::shuffle(order, random_);
      for (Warp* const warp : order) {
        warp_ = warp;
        run_to_barrier();
        if (warp->has_returned != order[0]->has_returned ||
            (!warp->has_returned && warp->position != order[0]->position)) {
          throw std::runtime_error("the warps of a block do not reach the same barrier");
        }
      }
    }
  }

  void run_to_barrier() {
    constexpr int kOneIn = 4;
    Mask early =
        !launch_.counts_traffic && random_() % kOneIn == 0 ? static_cast<Mask>(random_()) : 0;
    for (;; early = 0) {
      paths_ = {{warp_->position, ~early}, {warp_->position, early}};
      int meeting = -1;
      Mask met = 0;
      while (!paths_.empty()) {
        Path path = paths_.back();
        paths_.pop_back();
        follow(path);
        if (path.mask == 0) continue;
        if (met != 0 && path.position != meeting)
          throw std::runtime_error("the threads of a warp wait at different instructions");
        meeting = path.position;
        met |= path.mask;
      }
      warp_->has_returned = met == 0;
      if (met == 0) return;
      current_ = &kernel_.instructions[meeting];
      if (met != kAll || current_->guard >= 0)
        throw std::runtime_error("some threads of a warp do not take part");
      warp_->position = meeting + 1;
      ++traffic_.instructions;
      switch (current_->kind) {
        case Kind::Shuffle: shuffle(); break;
        case Kind::LoadMatrices: load_matrices(); break;
        case Kind::MultiplyMatrices: multiply_matrices(); break;
        default: return;
      }
    }
  }

  // Until its threads have returned, or must wait for the others.
  void follow(Path& path) {
    while (path.mask != 0) {
      const Instruction& instruction = *(current_ = &kernel_.instructions.at(path.position));
      if (instruction.kind >= Kind::Barrier) return;
      ++path.position;
      ++traffic_.instructions;
      Mask mask = path.mask;
      if (instruction.guard >= 0) {
        Mask set = 0;
        for (int i = 0; i < kWarp; ++i)
          set |= static_cast<Mask>(lanes(instruction.guard)[i] & 1) << i;
        mask &= instruction.is_guard_negated ? ~set : set;
        if (mask == 0) continue;
      }
      if (instruction.kind == Kind::Return) {
        for_each_lane(mask, [&](int lane) {
          if (!warp_->copies[lane].empty())
            throw std::runtime_error("a thread returns with copies under way");
        });
        path.mask &= ~mask;
      } else if (instruction.kind == Kind::Branch) {
        Path other{path.position, path.mask & ~mask};
        path = {instruction.target, mask};
        if (other.mask == 0) continue;
        if (random_() % 2 == 0) std::swap(path, other);
        paths_.push_back(other);
      } else {
        execute(instruction, mask);
      }
    }
  }

  Lanes& lanes(int id) { return warp_->registers[id]; }
  Lanes& operand(std::size_t position) { return lanes(current_->operands.at(position)); }
  Lanes& result(std::size_t position) { return lanes(current_->results.at(position)); }

  void execute(const Instruction& instruction, Mask mask) {
    switch (instruction.kind) {
      case Kind::Lanewise: {
        Operands operands;
        operands.fill(warp_->registers.data());
        for (std::size_t i = 0; i < instruction.operands.size(); ++i) operands.at(i) = &operand(i);
        Lanes& written = result(0);
        Lanes all;
        instruction.lanewise(instruction, operands, mask == kAll ? written : all);
        if (mask != kAll) for_each_lane(mask, [&](int lane) { written[lane] = all[lane]; });
        break;
      }
      case Kind::Split:
        for_each_lane(mask, [&](int lane) {
          const std::size_t count = instruction.results.size();
          for (std::size_t i = 0; i < count; ++i)
            result(i)[lane] = operand(0)[lane] >> (i * instruction.types[0].bits / count);
        });
        break;
      case Kind::Load:
      case Kind::Store: transfer(mask); break;
      case Kind::Reduce: reduce(mask); break;
      case Kind::StartCopy: start_copy(mask); break;
      case Kind::EndGroup: for_each_lane(mask, [&](int lane) { ++warp_->groups[lane]; }); break;
      default: for_each_lane(mask, [&](int lane) { wait_for_copies(lane); });
    }
  }

  // 0 for the threads that take no part.
  Lanes addresses(std::size_t position, bool is_shared, int bytes, Mask mask) {
    const auto [base, displacement] = current_->addresses.at(position);
    const std::uint64_t bits = is_shared ? kAll : ~std::uint64_t{0};
    Lanes all{};
    const Lanes& bases = lanes(base);
    const std::int64_t added = displacement;
    for_each_lane(mask, [&](int lane) { all[lane] = (bases[lane] + added) & bits; });
    if (launch_.counts_traffic) (is_shared ? count_shared : count_global)(all, bytes, traffic_);
    return all;
  }

  void transfer(Mask mask) {
    const bool is_load = current_->kind == Kind::Load;
    const std::vector<int>& words = is_load ? current_->results : current_->operands;
    const Type type = current_->types.at(0);
    const int size = type.bits / 8;
    const int bytes = size * static_cast<int>(words.size());
    const Lanes at = addresses(0, current_->is_shared, bytes, mask);
    for_each_lane(mask, [&](int lane) {
      const int thread = warp_->first_thread + lane;
      if (is_load) {
        const std::byte* from = current_->is_shared ? shared_.read(at[lane], bytes, thread)
                                                    : global_.at(at[lane], bytes);
        for (const int word : words) {
          std::uint64_t bits = 0;
          std::memcpy(&bits, std::exchange(from, from + size), size);
          lanes(word)[lane] = type.extend(bits);
        }
        return;
      }
      std::byte* to = current_->is_shared ? shared_.write(at[lane], bytes, thread)
                                          : global_.at(at[lane], bytes);
      for (const int word : words)
        std::memcpy(std::exchange(to, to + size), &lanes(word)[lane], size);
    });
  }

  void reduce(Mask mask) {
    const Type type = current_->types.at(0);
    const int bytes = type.bits / 8;
    Instruction combine{.name = {current_->name.at(2), "rn", current_->name.back()},
                        .types = {type}};
    if (type.kind != 'f') combine.name.erase(combine.name.begin() + 1);
    const Lanewise lanewise = find_lanewise(combine);
    const Lanes at = addresses(0, false, bytes, mask);
    for_each_lane(mask, [&](int lane) {
      std::byte* const place = global_.at(at[lane], bytes);
      Lanes held{};
      std::memcpy(&held[lane], place, bytes);
      lanewise(combine, {&held, &operand(0), &held, &held}, held);
      std::memcpy(place, &held[lane], bytes);
    });
  }

  void start_copy(Mask mask) {
    const int bytes = static_cast<int>(operand(0)[0]);
    const Lanes& bytes_read = operand(current_->operands.size() - 1);
    Mask reading = 0;
    for_each_lane(mask, [&](int lane) {
      reading |= static_cast<Mask>((bytes_read[lane] & kAll) != 0) << lane;
    });
    const Lanes to = addresses(0, true, bytes, mask);
    const Lanes from = addresses(1, false, bytes, reading);
    for_each_lane(mask, [&](int lane) {
      const int read = static_cast<int>(bytes_read[lane]);
      if (read != 0 && read != bytes) throw std::runtime_error("a copy of a part");
      shared_.await(to[lane], bytes, warp_->first_thread + lane);
      warp_->copies[lane].push_back({to[lane], read == 0 ? nullptr : global_.at(from[lane], bytes),
                                     bytes, read, warp_->groups[lane]});
    });
  }

  // Copies arrive as late as they may.
  void wait_for_copies(int lane) {
    std::erase_if(warp_->copies[lane], [&](const Copy& copy) {
      if (copy.group >= warp_->groups[lane] - static_cast<int>(operand(0)[lane])) return false;
      std::byte* const to = shared_.deliver(copy.to, copy.bytes, warp_->first_thread + lane);
      std::fill_n(to, copy.bytes, std::byte{0});
      std::copy_n(copy.from, copy.bytes_read, to);
      return true;
    });
  }

  void shuffle() {
    const bool is_butterfly = current_->has("bfly");
    if (operand(2)[0] != kWarp - 1 || (operand(3)[0] & kAll) != kAll ||
        !(is_butterfly || current_->has("idx"))) {
      throw std::runtime_error("an unknown kind of shuffle");
    }
    const Lanes values = operand(0);
    for (int lane = 0; lane < kWarp; ++lane)
      result(0)[lane] = values[(operand(1)[lane] ^ (is_butterfly ? lane : 0)) % kWarp];
  }

  // Thread 8 i + r gives row r of matrix i, and four consecutive threads get a row, or a column.
  void load_matrices() {
    constexpr int kSide = 8;
    const bool is_transposed = current_->has("trans");
    if (!current_->has("m8n8") || !current_->has("x4"))
      throw std::runtime_error("an unknown shape");
    const Lanes at = addresses(0, true, 2 * kSide, kAll);
    std::array<std::array<std::uint16_t, kSide>, kWarp> rows;
    for (int lane = 0; lane < kWarp; ++lane) {
      std::memcpy(&rows[lane], shared_.read(at[lane], 2 * kSide, SharedMemory::kSeveralThreads),
                  2 * kSide);
    }
    for (int matrix = 0; matrix < 4; ++matrix) {
      for (int lane = 0; lane < kWarp; ++lane) {
        const auto element = [&](int i) -> std::uint64_t {
          const int along = (2 * (lane % 4)) + i;
          return is_transposed ? rows[(kSide * matrix) + along][lane / 4]
                               : rows[(kSide * matrix) + (lane / 4)][along];
        };
        result(matrix)[lane] = element(0) | (element(1) << 16);
      }
    }
  }

  // The rows and columns are those of the ISA's "Matrix Fragments for mma.m16n8k16".
  void multiply_matrices() {
    if (!current_->has("m16n8k16") || current_->name.at(4) != "row" ||
        current_->name.at(5) != "col") {
      throw std::runtime_error("an unknown shape");
    }
    ++traffic_.matrix_products;
    const char kind = current_->types.at(1).kind;
    std::array<std::array<float, 16>, 16> a;
    std::array<std::array<float, 16>, 8> b;  // By column.
    for (int lane = 0; lane < kWarp; ++lane) {
      const int group = lane >> 2;
      const int pair = 2 * (lane % 4);
      const auto half = [&](int first, int i) {
        return widen(operand(first + (i / 2))[lane] >> (16 * (i & 1)), kind);
      };
      for (int i = 0; i < 8; ++i) {
        const bool is_upper = i < 2 || (i >= 4 && i < 6);
        a[is_upper ? group : group + 8][pair + (i & 1) + (i < 4 ? 0 : 8)] = half(0, i);
      }
      for (int i = 0; i < 4; ++i) b[group][pair + (i & 1) + (i < 2 ? 0 : 8)] = half(4, i);
    }
    for (int i = 0; i < 4; ++i) {
      for (int lane = 0; lane < kWarp; ++lane) {
        const auto& row = a[(lane >> 2) + (i < 2 ? 0 : 8)];
        const auto& column = b[(2 * (lane % 4)) + (i & 1)];
        double sum = std::bit_cast<float>(static_cast<std::uint32_t>(operand(6 + i)[lane]));
        for (int k = 0; k < 16; ++k) sum += static_cast<double>(row[k]) * column[k];
        result(i)[lane] = std::bit_cast<std::uint32_t>(static_cast<float>(sum));
      }
    }
  }

  const Kernel& kernel_;
  const Launch& launch_;
  std::mt19937_64 random_;
  GlobalMemory global_;
  SharedMemory shared_;
  std::vector<Warp> warps_;
  std::vector<Path> paths_;
  Warp* warp_ = nullptr;
  const Instruction* current_ = nullptr;
  Traffic traffic_;
};

}  // namespace

Traffic run(const Kernel& kernel, const Launch& launch) {
  if (launch.blocks < 1 || launch.threads < 1 || launch.threads > kernel.most_threads ||
      launch.threads % kWarp != 0 || launch.shared_bytes < 0) {
    throw std::runtime_error(kernel.symbol + ": a wrong number of blocks or threads");
  }
  return Machine(kernel, launch).run();
}

}  // namespace firesteel::emulator
