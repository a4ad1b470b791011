#include "compiler/disk_cache.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <array>
#include <chrono>
#include <csignal>
#include <fstream>
#include <future>

#include "harness/temporary_folder.h"

namespace firesteel {
namespace {

namespace fs = std::filesystem;
using Parts = std::vector<std::string>;

class Cache : public testing::Test {
 protected:
  std::vector<fs::path> files() const { return {fs::directory_iterator(path), {}}; }

  harness::TemporaryFolder folder;
  std::string path = folder.path() + "/not/there/yet";
  DiskCache cache{path};
  Parts parts = {"first", "", std::string("a\0b", 3)};
};

TEST_F(Cache, GivesBackWhatAnotherWrote) {
  EXPECT_FALSE(cache.read("key"));
  DiskCache(path).write("key", parts);
  EXPECT_EQ(cache.read("key"), parts);
  EXPECT_FALSE(cache.read("other"));
}

TEST_F(Cache, IsPrivateToTheUser) {
  cache.write("key", parts);
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(files().at(0)).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Cache, IgnoresWhatOthersCouldHaveWritten) {
  cache.write("key", parts);
  fs::permissions(files().at(0), fs::perms::group_write, fs::perm_options::add);
  EXPECT_FALSE(cache.read("key"));
  fs::permissions(path, fs::perms::others_write, fs::perm_options::add);
  EXPECT_FALSE(DiskCache(path).is_usable());
}

TEST_F(Cache, MissesIfAnyByteIsChangedOrTheEntryIsCutShort) {
  cache.write("key", parts);
  const fs::path entry = files().at(0);
  const auto bytes = static_cast<std::streamoff>(fs::file_size(entry));
  for (std::streamoff position = 0; position < bytes; ++position) {
    std::fstream(entry, std::ios::in | std::ios::out).seekp(position).put('\xff');
    EXPECT_FALSE(cache.read("key")) << position;
    cache.write("key", parts);
    fs::resize_file(entry, position);
    EXPECT_FALSE(cache.read("key")) << position;
    cache.write("key", parts);
    EXPECT_EQ(cache.read("key"), parts);
  }
}

TEST_F(Cache, MissesAnEntryUnderAnotherName) {
  cache.write("key", parts);
  const fs::path entry = files().at(0);
  fs::rename(entry, fs::path(path) / ("other" + entry.extension().string()));
  EXPECT_FALSE(cache.read("other"));
}

TEST_F(Cache, KeepsNothingWhereNoFolderCanBeMade) {
  std::ofstream(path + "/file") << "in the way";
  for (const std::string& impossible : {path + "/file/cache", std::string()}) {
    const DiskCache unusable(impossible);
    unusable.write("key", parts);
    EXPECT_FALSE(unusable.read("key"));
  }
}

TEST_F(Cache, StillReadsAFolderThatCannotBeWritten) {
  cache.write("key", parts);
  fs::permissions(path, fs::perms::owner_write, fs::perm_options::remove);
  const DiskCache read_only(path);
  read_only.write("other", parts);
  EXPECT_EQ(read_only.read("key"), parts);
  fs::permissions(path, fs::perms::owner_all);
}

// A limit on the size of files fails a write halfway, as a full disk does.
TEST_F(Cache, AWriteThatFailsLeavesTheOldEntryAndNothingElse) {
  cache.write("key", parts);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  cache.write("key", Parts{std::string(5000, 'x')});
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(cache.read("key"), parts);
  EXPECT_EQ(files().size(), 1);
}

TEST_F(Cache, EvictsWhatWasUsedLongestAgoAndNoFileOfTheUsers) {
  const DiskCache small(path, 3500);
  const Parts large = {std::string(1000, 'x')};
  std::ofstream(path + "/notes.txt") << std::string(5000, 'x');
  for (const char* key : {"a", "b", "c"}) small.write(key, large);
  for (const fs::path& file : files()) {
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  }
  ASSERT_TRUE(small.read("a") && small.read("c"));
  small.write("d", large);
  small.write("too large", Parts{std::string(4000, 'x')});
  EXPECT_TRUE(small.read("a") && small.read("c") && small.read("d"));
  EXPECT_EQ(files().size(), 4);
  EXPECT_TRUE(fs::exists(path + "/notes.txt"));
}

TEST_F(Cache, ReadersAlwaysFindAWholeEntryWhileWritersRace) {
  cache.write("key", Parts{"a", "a"});
  std::array<std::future<int>, 4> racers;
  for (int racer = 0; racer < 4; ++racer) {
    racers[racer] = std::async(std::launch::async, [this, racer] {
      const DiskCache own(path);
      const Parts mine(2, std::string(20000 + racer, 'x'));
      int broken = 0;
      for (int round = 0; round < 50; ++round) {
        own.write("key", mine);
        const std::optional<Parts> found = own.read("key");
        if (!found || found->at(0) != found->at(1)) ++broken;
      }
      return broken;
    });
  }
  for (std::future<int>& racer : racers) EXPECT_EQ(racer.get(), 0);
  EXPECT_EQ(files().size(), 1);
}

}  // namespace
}  // namespace firesteel
