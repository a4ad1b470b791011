#include "harness/guarded_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <new>

#include "harness/example.h"

namespace firesteel::harness {
namespace {

constexpr std::array kGuard = {std::byte{0xff}, std::byte{0x7f}};

std::int64_t page_bytes() { return sysconf(_SC_PAGESIZE); }

std::int64_t round_up(std::int64_t bytes, std::int64_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

bool is_guard(const std::byte* address) {
  return *address == kGuard[reinterpret_cast<std::uintptr_t>(address) % 2];
}

// How many bytes lie before the first element (for a direction of -1) or after it (for 1).
std::int64_t reach(DType dtype, const Integers& shape, const Integers& strides, int direction) {
  if (element_count(shape) == 0) return 0;
  std::int64_t elements = direction > 0 ? 1 : 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    elements += std::max<std::int64_t>(direction * strides[axis], 0) * (shape[axis] - 1);
  }
  return elements * byte_size(dtype);
}

sigjmp_buf recovery;
const void* volatile crashed_at;

void recover(int /*signal*/, siginfo_t* information, void* /*context*/) {
  crashed_at = information->si_addr;
  siglongjmp(recovery, 1);
}

}  // namespace

GuardedBuffer::GuardedBuffer(std::int64_t bytes, std::int64_t alignment, Against against)
    : bytes_(bytes), open_bytes_(round_up(bytes, page_bytes())) {
  const std::int64_t mapped = open_bytes_ + (2 * page_bytes());
  void* pages = mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  std::byte* open = static_cast<std::byte*>(pages) + page_bytes();
  open_.reset(open, [=](std::byte*) { munmap(pages, mapped); });
  mprotect(open, open_bytes_, PROT_READ | PROT_WRITE);
  for (std::int64_t i = 0; i < open_bytes_; i += 2) std::memcpy(open + i, kGuard.data(), 2);
  data_ = against == Against::Start ? open : open + open_bytes_ - round_up(bytes, alignment);
}

bool GuardedBuffer::guards_are_intact() const {
  const auto untouched = [](const std::byte& byte) { return is_guard(&byte); };
  return std::all_of(open_.get(), data_, untouched) &&
         std::all_of(data_ + bytes_, open_.get() + open_bytes_, untouched);
}

void GuardedBuffer::make_read_only() const { mprotect(open_.get(), open_bytes_, PROT_READ); }

std::optional<std::int64_t> GuardedBuffer::locate(const void* address) const {
  const auto offset =
      reinterpret_cast<std::intptr_t>(address) - reinterpret_cast<std::intptr_t>(open_.get());
  if (offset < -page_bytes() || offset >= open_bytes_ + page_bytes()) return std::nullopt;
  return offset - (data_ - open_.get());
}

GuardedTensor::GuardedTensor(DType dtype, Integers shape, Integers strides,
                             GuardedBuffer::Against against)
    : dtype_(dtype),
      shape_(std::move(shape)),
      strides_(std::move(strides)),
      origin_(reach(dtype, shape_, strides_, -1)),
      buffer_(origin_ + reach(dtype, shape_, strides_, 1), byte_size(dtype), against) {}

void GuardedTensor::for_each_element(
    const std::function<void(std::int64_t byte, std::int64_t position)>& visit) const {
  const int width = byte_size(dtype_);
  for_each_index(shape_, [&](const Integers& index, std::int64_t position) {
    visit(origin_ + (offset_of(index, strides_) * width), position * width);
  });
}

void GuardedTensor::write(const Array& array) const {
  for_each_element([&](std::int64_t byte, std::int64_t position) {
    std::memcpy(buffer_.data() + byte, &array.bytes[position], byte_size(dtype_));
  });
}

Array GuardedTensor::read() const {
  Array array = Array::zeros(dtype_, shape_);
  for_each_element([&](std::int64_t byte, std::int64_t position) {
    std::memcpy(&array.bytes[position], buffer_.data() + byte, byte_size(dtype_));
  });
  return array;
}

bool GuardedTensor::guards_are_intact() const {
  const int width = byte_size(dtype_);
  std::vector<char> used(buffer_.bytes());
  for_each_element([&](std::int64_t byte, std::int64_t) { std::memset(&used[byte], 1, width); });
  for (std::int64_t byte = 0; byte < buffer_.bytes(); ++byte) {
    if (used[byte] == 0 && !is_guard(buffer_.data() + byte)) return false;
  }
  return buffer_.guards_are_intact();
}

std::optional<const void*> crash_address(const std::function<void()>& call) {
  constexpr std::array kSignals = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
  std::array<struct sigaction, kSignals.size()> before{};
  struct sigaction action{};
  action.sa_sigaction = recover;
  action.sa_flags = SA_SIGINFO;
  for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &action, &before[i]);
  const auto restore = [&] {
    for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &before[i], nullptr);
  };
  if (sigsetjmp(recovery, 1) != 0) {
    restore();
    return crashed_at;
  }
  call();
  restore();
  return std::nullopt;
}

}  // namespace firesteel::harness
