#include "formats/files.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <numeric>

#include "formats/json.h"
#include "harness/temporary_folder.h"
#include "support/error.h"

namespace firesteel::io {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Tensor counting(DType dtype, std::vector<std::int64_t> shape) {
  Tensor tensor = Tensor::empty(dtype, std::move(shape));
  auto* const bytes = static_cast<std::uint8_t*>(tensor.data());
  std::iota(bytes, bytes + tensor.byte_count(), 1);
  return tensor;
}

std::string written(Format format, std::span<const NamedTensor> tensors) {
  const harness::TemporaryFolder folder;
  const std::string path = folder.path() + "/file";
  OutputFile file(path);
  write_tensors(file, format, tensors);
  file.commit();
  return std::string(Source::open(path).bytes());
}

// The byte before the float64 leaves it misaligned in a safetensors file.
std::vector<NamedTensor> samples(Format format) {
  if (format == Format::Npy) return {{"", counting(DType::Int16, {2, 3})}};
  return {{"one \"byte\"", counting(DType::Bool, {})},
          {"wide", counting(DType::Float64, {3})},
          {"zero", counting(DType::Float16, {2, 0})}};
}

TEST(TensorFiles, ComeBackAsTheyWereWritten) {
  for (const Format format : {Format::Npy, Format::Npz, Format::Safetensors}) {
    const std::vector<NamedTensor> tensors = samples(format);
    const std::string bytes = written(format, tensors);
    const std::vector<NamedTensor> read = read_tensors(Source(bytes));
    ASSERT_EQ(read.size(), tensors.size());
    for (std::size_t i = 0; i < read.size(); ++i) {
      EXPECT_EQ(read[i].name, tensors[i].name);
      EXPECT_EQ(read[i].tensor.dtype(), tensors[i].tensor.dtype());
      EXPECT_EQ(read[i].tensor.shape(), tensors[i].tensor.shape());
      EXPECT_EQ(bytes_of(read[i].tensor), bytes_of(tensors[i].tensor));
    }
  }
}

TEST(TensorFiles, AreRefusedWhereverTheyAreCut) {
  for (const Format format : {Format::Npy, Format::Npz, Format::Safetensors}) {
    const std::string bytes = written(format, samples(format));
    for (std::size_t length = 0; length < bytes.size(); ++length) {
      const std::vector<char> cut(bytes.data(), bytes.data() + length);
      EXPECT_THROW(read_tensors(Source({cut.data(), length})), Error) << length;
    }
  }
}

TEST(TensorFiles, FortranOrderAndBigEndianAreUndone) {
  std::string bytes = written(Format::Npy, samples(Format::Npy));
  bytes.replace(bytes.find("False"), 5, "True ");
  bytes[bytes.find('<')] = '>';
  const Tensor tensor = read_tensors(Source(bytes))[0].tensor;
  EXPECT_THAT(std::vector(tensor.data<std::int16_t>(), tensor.data<std::int16_t>() + 6),
              ElementsAre(0x0102, 0x0506, 0x090a, 0x0304, 0x0708, 0x0b0c));
}

TEST(OutputFile, ChangesNothingUntilItIsCommittedAndFollowsLinks) {
  const harness::TemporaryFolder folder;
  const auto replace = [&](const char* name, std::string_view contents, bool commit) {
    OutputFile file(folder.path() + "/" + name);
    file.write(contents);
    if (commit) file.commit();
    return std::string(Source::open(folder.path() + "/file").bytes());
  };
  EXPECT_EQ(replace("file", "first", true), "first");
  EXPECT_EQ(replace("file", "second", false), "first");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  std::filesystem::create_symlink("file", folder.path() + "/link");
  EXPECT_EQ(replace("link", "third", true), "third");
}

TEST(PublicTensor, RefusesWhatItCannotStandFor) {
  std::array<float, 2> memory = {};
  EXPECT_THROW(Tensor::view(reinterpret_cast<char*>(memory.data()) + 1, DType::Float32, {1}),
               Error);
  EXPECT_THROW(Tensor::view(nullptr, DType::Float32, {1}), Error);
  EXPECT_THROW(Tensor::empty(DType::Float32, {-1}), Error);
  EXPECT_THROW(Tensor::empty(DType::Float32, {0, std::int64_t{1} << 40, 1 << 30}), Error);
  EXPECT_THAT([&] { Tensor::view(memory.data(), DType::Float32, {2}).data<double>(); },
              ThrowsMessage<Error>(HasSubstr("holds float32, not float64")));
}

TEST(Json, WhatIsMalformedOrAmbiguousIsAnError) {
  const Json json =
      parse_json(R"({"a": [9223372036854775807, 9223372036854775808, 0.5], "\"[:": 1})");
  EXPECT_EQ(as_integer(json.at("a").at(0)), 9223372036854775807);
  EXPECT_THROW(as_integer(json.at("a").at(1)), Error);
  EXPECT_THROW(as_integer(json.at("a").at(2)), Error);
  EXPECT_THAT([&] { return json.at("b"); }, ThrowsMessage<Error>(HasSubstr("'b' not found")));
  EXPECT_THROW(json["b"], Error);
  EXPECT_THROW(parse_json("[1] 2"), Error);
  EXPECT_THROW(parse_json(R"({"a": 1, "a": 2})"), Error);
}

TEST(Json, NestsUpToItsLimit) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse_json(nested(kMostJsonDepth)).is_array());
  EXPECT_TRUE(parse_json('"' + nested(kMostJsonDepth + 1) + '"').is_string());
  EXPECT_THROW(parse_json(nested(kMostJsonDepth + 1)), Error);
}

}  // namespace
}  // namespace firesteel::io
