#include "compiler/options.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

#include "support/error.h"

namespace firesteel {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// Sets a variable of the environment, or for null unsets it, until the end of the scope.
class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) {
    if (const char* const old = std::getenv(name)) old_ = old;
    set(value);
  }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { set(old_ ? old_->c_str() : nullptr); }

 private:
  void set(const char* value) const {
    value != nullptr ? setenv(name_, value, 1) : unsetenv(name_);
  }

  const char* name_;
  std::optional<std::string> old_;
};

std::string cache_directory_for(const char* chosen, const char* base = nullptr) {
  const Variable home("HOME", "/home/ada");
  const Variable own("FIRESTEEL_CACHE_DIR", chosen);
  const Variable general("XDG_CACHE_HOME", base);
  return with_environment({}).cache_directory;
}

TEST(Options, QuantizeImpliesFreeze) {
  EXPECT_TRUE(read_options({{"quantize", "int8"}}).freeze);
  EXPECT_FALSE(read_options({{"quantize", {}}}).freeze);
}

TEST(Options, AMistakeIsNamedWithWhatIsValid) {
  const auto reading = [](const NamedOptions& named) { return [=] { read_options(named); }; };
  EXPECT_THAT(reading({{"frozen", true}}), ThrowsMessage<Error>(HasSubstr("fallback, freeze")));
  EXPECT_THAT(reading({{"freeze", {}}}), ThrowsMessage<Error>(HasSubstr("or False, not None")));
  EXPECT_THAT(reading({{"quantize", true}}),
              ThrowsMessage<Error>(HasSubstr("'int8' or 'int4', not True")));
  EXPECT_THAT(reading({{"quantize", "int8"}, {"check", true}}),
              ThrowsMessage<Error>(HasSubstr("cannot go with")));
}

TEST(Options, TheCacheDirectoryIsAbsoluteOrEmpty) {
  EXPECT_EQ(cache_directory_for("~/code"), "/home/ada/code");
  EXPECT_EQ(cache_directory_for("~"), "/home/ada");
  EXPECT_EQ(cache_directory_for("a/~"), std::filesystem::current_path() / "a/~");
  EXPECT_EQ(cache_directory_for(""), "");
  EXPECT_EQ(cache_directory_for(nullptr, "/var/cache"), "/var/cache/firesteel");
  EXPECT_EQ(cache_directory_for(nullptr, "relative"), "/home/ada/.cache/firesteel");
}

}  // namespace
}  // namespace firesteel
