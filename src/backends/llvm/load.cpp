#include <dlfcn.h>
#include <fcntl.h>
#include <llvm/ExecutionEngine/RuntimeDyld.h>
#include <llvm/Object/SymbolSize.h>
#include <llvm/Support/Memory.h>
#include <unistd.h>

#include <map>

#include "backends/llvm/codegen.h"
#include "backends/llvm/tile_emulator.h"
#include "support/log.h"
#include "support/text.h"

namespace firesteel::codegen {
namespace {

using llvm::sys::Memory;

// One mapping for each object file, so that its code always reaches its constants with a 32-bit
// displacement. Kernels have no writable data, so in the end all of it is read-only.
class CodeMemory : public llvm::RuntimeDyld::MemoryManager {
 public:
  // LLVM cannot be told that memory ran out, so the room is taken before it starts.
  explicit CodeMemory(std::size_t object_bytes) {
    // For alignment, and for the stubs and address slots of callees.
    constexpr std::size_t kSlackBytes = 8192;
    std::error_code problem;
    block_ = llvm::sys::OwningMemoryBlock(Memory::allocateMappedMemory(
        (2 * object_bytes) + kSlackBytes, nullptr, Memory::MF_READ | Memory::MF_WRITE, problem));
    if (problem) fail(ErrorKind::OutOfMemory, "no memory for machine code: {}", problem.message());
  }

  std::uint8_t* allocateCodeSection(std::uintptr_t bytes, unsigned alignment, unsigned /*id*/,
                                    llvm::StringRef /*name*/) override {
    constexpr unsigned kCacheLine = 64;
    const std::size_t start = llvm::alignTo(used_, std::max(alignment, kCacheLine));
    used_ = start + bytes;
    if (used_ > block_.allocatedSize()) return nullptr;
    return static_cast<std::uint8_t*>(block_.base()) + start;
  }

  std::uint8_t* allocateDataSection(std::uintptr_t bytes, unsigned alignment, unsigned id,
                                    llvm::StringRef name, bool /*read_only*/) override {
    return allocateCodeSection(bytes, alignment, id, name);
  }

  // Kernels never throw.
  void registerEHFrames(std::uint8_t* /*address*/, std::uint64_t /*load_address*/,
                        std::size_t /*bytes*/) override {}
  void deregisterEHFrames() override {}

  bool finalizeMemory(std::string* /*message*/) override { return false; }

  void make_executable() {
    if (const std::error_code problem = Memory::protectMappedMemory(
            block_.getMemoryBlock(), Memory::MF_READ | Memory::MF_EXEC)) {
      fail(ErrorKind::Runtime, "cannot make machine code executable: {}", problem.message());
    }
  }

 private:
  llvm::sys::OwningMemoryBlock block_;
  std::size_t used_ = 0;
};

class CalleeResolver : public llvm::LegacyJITSymbolResolver {
 public:
  explicit CalleeResolver(const FindCallee& find_callee) : find_callee_(find_callee) {}

  llvm::JITSymbol findSymbolInLogicalDylib(const std::string& /*name*/) override { return nullptr; }

  llvm::JITSymbol findSymbol(const std::string& name) override {
    // A handle also searches what the library depends on, which covers the rest of the C library.
    static void* const maths = dlopen("libm.so.6", RTLD_NOW);
    void* address = find_callee_(name);
    if (address == nullptr) address = amx::find_operation(name);
    if (address == nullptr) address = dlsym(maths != nullptr ? maths : RTLD_DEFAULT, name.c_str());
    if (address == nullptr) {
      // LLVM would abort on a missing symbol, so it gets some address and the caller an exception.
      missing_ = name;
      address = this;
    }
    return {reinterpret_cast<std::uintptr_t>(address), llvm::JITSymbolFlags::Exported};
  }

  const std::string& missing() const { return missing_; }

 private:
  const FindCallee& find_callee_;
  std::string missing_;
};

// Linux's perf reads this file to name code that belongs to no library.
void tell_profiler(const llvm::object::ObjectFile& object, const llvm::RuntimeDyld& linker) {
  std::string lines;
  for (const auto& [symbol, bytes] : llvm::object::computeSymbolSizes(object)) {
    const llvm::StringRef name = llvm::expectedToOptional(symbol.getName()).value_or("");
    if (const std::uint64_t address = linker.getSymbol(name).getAddress(); address && bytes > 0) {
      lines += text("{:x} {:x} firesteel::{}\n", address, bytes, name.str());
    }
  }
  // Anyone can put a link there. One write keeps the lines whole beside other writers.
  const std::string path = text("/tmp/perf-{}.map", getpid());
  const int file =
      open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0 || write(file, lines.data(), lines.size()) != std::ssize(lines)) {
    write_log(text("firesteel: cannot write {}, so perf will not name kernels\n", path));
  }
  if (file >= 0) close(file);
}

}  // namespace

LoadedObjects load_objects(std::span<const std::string> objects, std::span<const std::string> names,
                           const FindCallee& find_callee) {
  auto memories = std::make_shared<std::vector<std::unique_ptr<CodeMemory>>>();
  std::map<llvm::StringRef, llvm::JITEvaluatedSymbol> symbols;
  std::vector<std::unique_ptr<llvm::RuntimeDyld>> linkers;  // They own the names in `symbols`.
  const FindCallee find_subroutine_or_callee = [&](std::string_view name) {
    const auto found = symbols.find(name);
    if (found == symbols.end()) return find_callee(name);
    return llvm::jitTargetAddressToPointer<void*>(found->second.getAddress());
  };
  CalleeResolver resolver(find_subroutine_or_callee);
  for (const std::string& bytes : objects) {
    auto object = llvm::object::ObjectFile::createObjectFile({bytes, "kernels"});
    if (!object) {
      fail(ErrorKind::Internal, "bad object file: {}", llvm::toString(object.takeError()));
    }
    CodeMemory& memory = *memories->emplace_back(std::make_unique<CodeMemory>(bytes.size()));
    auto& linker = *linkers.emplace_back(std::make_unique<llvm::RuntimeDyld>(memory, resolver));
    linker.loadObject(**object);
    if (!linker.hasError()) linker.resolveRelocations();
    if (linker.hasError()) {
      fail(ErrorKind::Internal, "cannot load machine code: {}", linker.getErrorString().str());
    }
    if (!resolver.missing().empty()) {
      fail(ErrorKind::Internal, "a kernel calls the unknown function {}", resolver.missing());
    }
    memory.make_executable();
    symbols.merge(linker.getSymbolTable());
    if (is_profiled()) tell_profiler(**object, linker);
  }

  LoadedObjects loaded{.memory = memories};
  for (const std::string& name : names) {
    const auto found = symbols.find(name);
    if (found == symbols.end()) fail(ErrorKind::Internal, "no machine code for kernel {}", name);
    loaded.addresses.push_back(llvm::jitTargetAddressToPointer<void*>(found->second.getAddress()));
  }
  return loaded;
}

}  // namespace firesteel::codegen
