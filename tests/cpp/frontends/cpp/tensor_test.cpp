#include <fstream>

#include "firesteel/dlpack.h"
#include "frontends/cpp/expect.h"
#include "harness/temporary_folder.h"

namespace firesteel {
namespace {

TEST(Tensor, PromotesAndBroadcastsAsPyTorchDoes) {
  const Tensor whole = tensor({1, 2, 7});
  EXPECT_EQ((whole + 1).dtype(), DType::Int64);
  EXPECT_EQ((whole * 0.5).dtype(), DType::Float32);
  EXPECT_EQ((whole > 1).dtype(), DType::Bool);
  EXPECT_EQ((whole.to(DType::Float16) * 2.5).dtype(), DType::Float16);
  EXPECT_TRUE(holds(whole / 2, {0.5, 1, 3.5}));
  EXPECT_TRUE(holds(-whole % 3, {2, 1, 2}));
  EXPECT_TRUE(holds(10 - whole, {9, 8, 3}));
  EXPECT_TRUE(holds(2 < whole, {0, 0, 1}));
  EXPECT_TRUE(holds(counting({2, 1}) * whole, {1, 2, 7, 2, 4, 14}));
  EXPECT_TRUE(holds(call("sum.dim_IntList", {counting({2, 2}), {0}, true})[0], {4, 6}));
}

TEST(Tensor, ViewsShareMemory) {
  const Tensor x = counting({2, 3});
  const Tensor column = x.t()[1];
  EXPECT_THAT(column.strides(), ElementsAre(3));
  EXPECT_FALSE(column.is_contiguous());
  EXPECT_EQ(x[1].data<float>(), x.data<float>() + 3);
  column *= 10;
  x[0].slice(0, 2).zero_();
  EXPECT_TRUE(holds(x, {1, 20, 0, 4, 50, 6}));
  EXPECT_THAT(x.diagonal(1).strides(), ElementsAre(4));
  EXPECT_EQ(x.diagonal(1).data_ptr(), x.data<float>() + 1);
  EXPECT_EQ(x.reshape({-1}).data(), x.data());
  EXPECT_TRUE(holds(x.t().reshape({-1}), {1, 4, 20, 50, 0, 6}));
  EXPECT_THAT(error_of([&] { x.t().view({-1}); }), HasSubstr("Use reshape"));
  EXPECT_THAT(error_of([&] { column.data(); }), HasSubstr("Use contiguous()"));
}

TEST(Tensor, AWriteReadsOverlappingOperandsFirst) {
  const Tensor x = counting({40});
  x.slice(0, 1).copy_(x.slice(0, 0, -1));
  EXPECT_TRUE(agree(x, (counting({40}) - 1).clamp_min(1)));
  const Tensor square = counting({2, 2});
  square += square.t();
  EXPECT_TRUE(holds(square, {2, 5, 5, 8}));
}

TEST(Tensor, WrapsTheCallersMemory) {
  std::vector<float> memory = {1, 2, 3, 4, 5, 6};
  Tensor::view(memory.data(), DType::Float32, {6}).mul_(2);
  const Tensor backwards = Tensor::strided_view(&memory[5], DType::Float32, {3}, {-2});
  EXPECT_TRUE(holds(backwards + 1, {13, 9, 5}));
  backwards.zero_();
  EXPECT_THAT(memory, ElementsAre(2, 0, 6, 0, 10, 0));
  EXPECT_THROW(Tensor::strided_view(memory.data(), DType::Float32, {2, 3}, {1}), Error);
}

TEST(Tensor, CrossesDLPackWithoutACopy) {
  const auto memory = std::make_shared<std::vector<std::int32_t>>(std::vector{1, 2, 3, 4, 5, 6});
  DLManagedTensor* const managed =
      to_dlpack(Tensor::view(memory->data(), DType::Int32, {2, 3}, memory).t());
  EXPECT_EQ(managed->dl_tensor.data, memory->data());
  EXPECT_EQ(managed->dl_tensor.strides[1], 3);
  {
    const Tensor row = from_dlpack(managed)[2];
    row += 10;
    EXPECT_EQ(memory.use_count(), 2);
  }
  EXPECT_EQ(memory.use_count(), 1);
  EXPECT_THAT(*memory, ElementsAre(1, 2, 13, 4, 5, 16));

  DLManagedTensor* const elsewhere =
      to_dlpack(Tensor::view(memory->data(), DType::Int32, {1}, memory));
  elsewhere->dl_tensor.device.device_type = kDLCUDA;
  EXPECT_THAT(error_of([&] { from_dlpack(elsewhere); }), HasSubstr("not on the CPU"));
  EXPECT_EQ(memory.use_count(), 1);
}

TEST(Tensor, SavesAndLoadsSafetensors) {
  const harness::TemporaryFolder folder;
  const std::string path = folder.path() + "/weights.safetensors";
  const std::map<std::string, Tensor> saved = {{"a flag", tensor(true)},
                                               {"empty", Tensor()},
                                               {"half", tensor({0.5, 2}, DType::BFloat16)},
                                               {"view", counting({2, 3}).t()}};
  save_safetensors(path, saved, {{"step", "3"}});
  EXPECT_THROW(save_safetensors(path, {{"__metadata__", Tensor()}}), Error);
  EXPECT_EQ(load_safetensors_metadata(path).at("step"), "3");
  const std::map<std::string, Tensor> loaded = load_safetensors(path);
  std::ofstream(path) << "something else";
  ASSERT_EQ(loaded.size(), saved.size());
  for (const auto& [name, x] : saved) EXPECT_TRUE(agree(loaded.at(name), x)) << name;
  EXPECT_EQ(loaded.at("view").add_(1)[0][0].item(), 2);
  EXPECT_THAT(error_of([&] { load_safetensors(path); }),
              AllOf(HasSubstr(path), HasSubstr("not a safetensors file")));
}

TEST(Tensor, PrintsAsPyTorchDoes) {
  EXPECT_EQ(to_string(tensor({{1.5, -2.0}, {0.0, 30.0}})),
            "tensor([[ 1.5000, -2.0000],\n        [ 0.0000, 30.0000]])");
  EXPECT_EQ(to_string(tensor({1.0, 10.0})), "tensor([ 1., 10.])");
  EXPECT_EQ(to_string(tensor({1e-5, 1.0})), "tensor([1.0000e-05, 1.0000e+00])");
  EXPECT_EQ(to_string(tensor({true, false})), "tensor([ True, False])");
  EXPECT_EQ(to_string(tensor(3, DType::Int32)), "tensor(3, dtype=int32)");
  EXPECT_EQ(to_string(arange(2000)), "tensor([   0,    1,    2,  ..., 1997, 1998, 1999])");
  EXPECT_EQ(to_string(zeros({0, 3})), "tensor([], size=(0, 3))");
}

TEST(Tensor, ASeedRepeatsTheRandomNumbers) {
  const auto draw = [] { return randn({1000}); };
  manual_seed(5);
  const Tensor first = draw();
  EXPECT_FALSE(equal(draw(), first));
  manual_seed(5);
  EXPECT_TRUE(equal(draw(), first));
  EXPECT_NEAR(first.std().item(), 1, 0.1);
}

TEST(Mistakes, NameTheLineAndBothOperands) {
  const Tensor a = counting({2, 3});
  const Tensor b = counting({4});
  const auto names = [](int line, const char* second) {
    return AllOf(HasSubstr(place(line)), HasSubstr("float32[2, 3]"), HasSubstr(second));
  };
  const Tensor wide = a.t().to(DType::Float64);
  EXPECT_THAT(error_of([&] { a + b; }), names(__LINE__, "float32[4]"));
  EXPECT_THAT(error_of([&] { a - b; }), HasSubstr("the shapes do not broadcast"));
  EXPECT_THAT(error_of([&] { a.matmul(b); }), names(__LINE__, "float32[4]"));
  EXPECT_THAT(error_of([&] { matmul(a, wide); }), names(__LINE__, "float64[3, 2]"));
  EXPECT_THAT(error_of([&] { cat({a, b}); }), names(__LINE__, "float32[4]"));
  EXPECT_THAT(error_of([&] { ~a; }), names(__LINE__, "bitwise_not"));
  EXPECT_THAT(error_of([&] { a[2]; }), names(__LINE__, "out of range"));
  EXPECT_THAT(error_of([&] { a.item(); }), names(__LINE__, "not one number"));
  EXPECT_THAT(error_of([&] { a[tensor({2})]; }), HasSubstr(place(__LINE__)));
  EXPECT_THAT(error_of([&] { a[tensor({3})]; }), HasSubstr(place(__LINE__)));
}

// PyTorch refuses each of these.
TEST(Mistakes, AreNeverComputed) {
  const Tensor x = counting({4, 3});
  const Tensor image = counting({1, 2, 4, 4});
  const Tensor two = tensor({0, 1});
  const Tensor one = counting({1});
  const std::vector<std::function<void()>> mistakes = {
      [&] { cross_entropy(x, two); },
      [&] { cross_entropy(x, counting({4})); },
      [&] { cross_entropy(x, counting({1, 3})); },
      [&] { cross_entropy(x[0], two); },
      [&] { binary_cross_entropy_with_logits(x, x[0]); },
      [&] { layer_norm(x, {4}); },
      [&] { layer_norm(x, {3}, one); },
      [&] { rms_norm(x, {3}, one); },
      [&] { group_norm(image, 3); },
      [&] { batch_norm(image, one, one); },
      [&] { batch_norm(image, {}, {}); },
      [&] { linear(x, x.t()); },
      [&] { linear(x, x, counting({3})); },
      [&] { embedding(one, x); },
      [&] { embedding(two, x[0]); },
      [&] { conv2d(image, counting({2, 3, 1, 1})); },
      [&] { conv2d(image, counting({2, 2, 5, 5})); },
      [&] { conv2d(image, counting({2, 2, 1, 1}), one); },
      [&] { conv2d(image, counting({2, 2, 1, 1}), {}, 1, 0, 1, 0); },
      [&] { conv1d(image, image); },
      [&] { max_pool2d(image, 5); },
      [&] { avg_pool2d(x[0], 2); },
      [&] { pad(x, {1}); },
      [&] { pad(x, {1, 1, 1, 1, 1, 1}); },
      [&] { pad(x, {3, 3}, "reflect"); },
      [&] { gelu(x, "fast"); },
      [&] { dropout(x, 2); },
      [&] { scaled_dot_product_attention(x, x.t(), x); },
      [&] { scaled_dot_product_attention(x, x, x, x); },
      [&] { einsum("ij,jk->ik", {x, x}); },
      [&] { stack({x, x.t()}); },
      [&] { cat({}); },
      [&] { where(x, x, x); },
      [&] { zeros({-2}); },
      [&] { zeros({1 << 30, 1 << 30}); },
      [&] { arange(0, 5, 0); },
      [&] { randint(3, 3, {2}); },
      [&] { one_hot(two, 1); },
      [&] { one_hot(one, 3); },
      [&] { tensor({{1, 2}, {3}}); },
      [&] { call("no_such_operator", {x}); },
      [&] { call("relu", {}); },
      [&] { call("addmm", {x, x.unsqueeze(0), counting({3, 3})}); },
      [&] { call("cdist", {x, counting({4, 1})}); },
      [&] { call("pdist", {x[0]}); },
      [&] { call("native_layer_norm", {x, {3}, one, one, 0.1}); },
      [&] { call("max_pool2d", {image, 2, 2, 2}); },
      [&] { x.mm(x[0]); },
      [&] { x.outer(x); },
      [&] { x.unsqueeze(0).bmm(counting({2, 3, 1})); },
      [&] { x.view({5, -1}); },
      [&] { x.reshape({-1, -1}); },
      [&] { x.reshape({-4, -3}); },
      [&] { x.expand({8, 3}); },
      [&] { x.permute({0, 0}); },
      [&] { x.permute({0}); },
      [&] { x.narrow(0, 3, 2); },
      [&] { x.narrow(0, 5, 0); },
      [&] { x.slice(0, 0, 2, -1); },
      [&] { x.split_with_sizes({1, 1}); },
      [&] { x.repeat({2}); },
      [&] { x.sum(2); },
      [&] { x.size(2); },
      [&] { x.topk(4); },
      [&] { x.multinomial(4); },
      [&] { x.slice(0, 0, 0).max(); },
      [&] { x.slice(0, 0, 0).argmax(0); },
      [&] { x[0].tril(); },
      [&] { x[0].add_(x); },
      [&] { x[0].copy_(x); },
      [&] { x[0].expand({2, 3}).add_(1); },
      [&] { x[0].masked_fill_(x > 0, 1); },
      [&] { x.masked_fill(x, 1); },
      [&] { x.fill_(x); },
      [&] { x.index_select(0, one); },
      [&] { x.index_add(0, two, x[0]); },
      [&] { x.gather(0, two); },
      [&] { x.gather(1, zeros({5, 1}, DType::Int64)); },
      [&] { x.scatter(0, two.view({2, 1}), x[0].view({1, 3})); },
      [&] { x[one]; },
      [&] { x[0.5]; },
      [&] { two.mean(); },
      [&] { two.softmax(0); },
      [&] { two.add_(0.5); },
      [&] { two.pow_(0.5); },
      [&] { two.floor_divide(0); },
      [&] { static_cast<void>(static_cast<bool>(x)); }};
  for (std::size_t i = 0; i < mistakes.size(); ++i) {
    EXPECT_THAT(error_of(mistakes[i]), HasSubstr(" at ")) << "mistake " << i;
  }
  EXPECT_TRUE(agree(x, counting({4, 3})));
}

}  // namespace
}  // namespace firesteel
