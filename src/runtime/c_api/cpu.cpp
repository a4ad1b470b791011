#include "runtime/c_api/cpu.h"

#include <cstdlib>

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#else
#include <sys/auxv.h>
#endif

namespace firesteel::runtime {

#ifdef __x86_64__
namespace {

struct CpuidLeaf {
  explicit CpuidLeaf(unsigned leaf, unsigned part = 0) {
    __get_cpuid_count(leaf, part, &eax, &ebx, &ecx, &edx);
  }
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// Which registers the operating system saves. Only where CPUID reports OSXSAVE.
unsigned saved_registers() {
  unsigned low = 0;
  unsigned high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

bool has_x86_64_v3() {
  constexpr unsigned kYmmState = 0x06;
  return has_all(CpuidLeaf(1).ecx, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT |
                                       bit_AVX | bit_FMA | bit_F16C | bit_MOVBE | bit_OSXSAVE) &&
         has_all(CpuidLeaf(7).ebx, bit_AVX2 | bit_BMI | bit_BMI2) &&
         has_all(CpuidLeaf(0x80000001).ecx, bit_LZCNT) && has_all(saved_registers(), kYmmState);
}

bool has_x86_64_v4() {
  constexpr unsigned kZmmState = 0xe6;
  return has_x86_64_v3() && has_all(saved_registers(), kZmmState) &&
         has_all(CpuidLeaf(7).ebx,
                 bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL);
}

}  // namespace

bool may_use_amx() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

bool can_run(std::string_view name) {
  if (name == "amx") {
    constexpr unsigned kBf16TilesAndInt8 = (1U << 22) | (1U << 24) | (1U << 25);
    constexpr unsigned kTileState = 0x60000;
    return can_run("avx512bf16") && has_all(CpuidLeaf(7).edx, kBf16TilesAndInt8) &&
           has_all(saved_registers(), kTileState) && may_use_amx();
  }
  if (name == "avx512bf16") {
    constexpr unsigned kAvx512Bf16 = 1U << 5;
    return can_run("avx512vnni") && CpuidLeaf(7).eax >= 1 &&
           has_all(CpuidLeaf(7, 1).eax, kAvx512Bf16);
  }
  if (name == "avx512vnni") return has_x86_64_v4() && has_all(CpuidLeaf(7).ecx, bit_AVX512VNNI);
  if (name == "avxvnni") {
    constexpr unsigned kAvxVnni = 1U << 4;
    return has_x86_64_v3() && CpuidLeaf(7).eax >= 1 && has_all(CpuidLeaf(7, 1).eax, kAvxVnni);
  }
  return name == "sse2" || (name == "avx2" && has_x86_64_v3()) ||
         (name == "avx512" && has_x86_64_v4());
}

// Intel's dot product of bfloat16 is slower than two multiply-adds.
bool is_suited(std::string_view name) {
  return can_run(name) && (name != "avx512bf16" || CpuidLeaf(0).ebx != signature_INTEL_ebx);
}
#else
bool may_use_amx() { return false; }

bool can_run(std::string_view name) {
  if (name == "neonmmla") {
    constexpr unsigned long kBoth = HWCAP2_I8MM | HWCAP2_BF16;
    return can_run("neondot") && (getauxval(AT_HWCAP2) & kBoth) == kBoth;
  }
  return name == "neon" || (name == "neondot" && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0);
}

bool is_suited(std::string_view name) { return can_run(name); }
#endif

std::string_view chosen_cpu() {
  const char* const name = std::getenv("FIRESTEEL_CPU");
  return name != nullptr ? name : "";
}

}  // namespace firesteel::runtime
