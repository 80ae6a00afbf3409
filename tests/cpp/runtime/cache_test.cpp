#include "runtime/cache.h"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "ir/diagnostic.h"
#include "support/environment.h"

namespace tilewright::runtime {
namespace {

namespace fs = std::filesystem;

class Cache : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "tilewright cache XXXXXX";
    root_ = ::mkdtemp(pattern.data());
    folder_ = root_ / "made" / "on demand";
    ::setenv("TILEWRIGHT_CACHE_DIR", folder_.c_str(), 1);
  }

  void TearDown() override {
    fs::remove_all(root_);
    for (const char* name : {"TILEWRIGHT_CACHE_DIR", "TILEWRIGHT_CACHE_MEGABYTES", "TILELANG_DISABLE_CACHE"}) {
      ::unsetenv(name);
    }
  }

  std::string get(const CacheKey& key = {"cc 1", "-O2", "source"}, const std::string& binary = {"bi\0nary", 7}) {
    return cached_binary(key, [&] {
      ++builds_;
      return binary;
    });
  }

  fs::path only_entry() const { return fs::directory_iterator(folder_)->path(); }

  fs::path root_;
  fs::path folder_;
  std::atomic<int> builds_ = 0;
};

TEST_F(Cache, BuildsOnce) {
  EXPECT_EQ(get(), std::string("bi\0nary", 7));
  EXPECT_EQ(get(), std::string("bi\0nary", 7));
  EXPECT_EQ(builds_, 1);
  EXPECT_EQ(cache_usage().entries, 1);
}

TEST_F(Cache, EveryPartOfTheKeyCounts) {
  for (const CacheKey& key : {CacheKey{"a", "b", "c"}, CacheKey{"x", "b", "c"}, CacheKey{"a", "x", "c"},
                              CacheKey{"a", "b", "x"}, CacheKey{"a\nb", "", "c"}, CacheKey{"a", "b\n", "c"}}) {
    get(key);
  }
  EXPECT_EQ(builds_, 6);
}

TEST_F(Cache, AnyDamagedByteOrTruncationIsRebuilt) {
  const std::string expected = get();
  const auto size = static_cast<int>(fs::file_size(only_entry()));
  for (int offset = 0; offset < size; ++offset) {
    std::fstream(only_entry(), std::ios::in | std::ios::out | std::ios::binary).seekp(offset).put('\x7f');
    EXPECT_EQ(get(), expected);
    fs::resize_file(only_entry(), offset);
    EXPECT_EQ(get(), expected);
  }
  EXPECT_EQ(builds_, 1 + 2 * size);
}

TEST_F(Cache, IsPrivateAndDistrustsWhatOthersCouldWrite) {
  get();
  EXPECT_EQ(fs::status(folder_).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(only_entry()).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  fs::permissions(only_entry(), fs::perms::others_write, fs::perm_options::add);
  get();
  EXPECT_EQ(builds_, 2);
}

TEST_F(Cache, AFolderThatCannotBeMadeOnlyCostsTime) {
  std::ofstream(root_ / "made") << "a file in the way";
  EXPECT_EQ(get({}, "first"), "first");
  EXPECT_EQ(get({}, "second"), "second");
}

TEST_F(Cache, AFailedBuildLeavesNothing) {
  EXPECT_THROW(cached_binary({}, []() -> std::string { throw std::runtime_error("no"); }), std::runtime_error);
  EXPECT_TRUE(fs::is_empty(folder_));
}

TEST_F(Cache, CanBeSwitchedOff) {
  ::setenv("TILELANG_DISABLE_CACHE", "1", 1);
  get();
  EXPECT_FALSE(fs::exists(folder_));
}

TEST_F(Cache, ProcessesThatAskAtOnceBuildOnce) {
  const fs::path tally = root_ / "tally";
  std::array<pid_t, 4> children{};
  for (pid_t& child : children) {
    child = ::fork();
    if (child != 0) continue;
    const std::string binary = cached_binary({}, [&] {
      std::ofstream(tally, std::ios::app) << 'x';
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      return std::string("binary");
    });
    ::_exit(binary == "binary" ? 0 : 1);
  }
  for (const pid_t child : children) {
    int status = -1;
    ::waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  EXPECT_EQ(fs::file_size(tally), 1U);
}

// A limit on file sizes stops a write part of the way, as a full disk does.
TEST_F(Cache, AFullDiskOnlyCostsTime) {
  const std::string binary(5000, 'x');
  const pid_t child = ::fork();
  if (child == 0) {
    const rlimit limit{1000, 1000};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    ::signal(SIGXFSZ, SIG_IGN);
    ::_exit(get({}, binary) == binary && get({}, binary) == binary && builds_ == 2 ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(fs::is_empty(folder_));
}

TEST_F(Cache, AKilledWriterLeavesNothingWrongAndNoLock) {
  const std::string binary(1 << 20, 'x');
  for (int turn = 0; turn < 20; ++turn) {
    const pid_t child = ::fork();
    if (child == 0) {
      for (;; clear_cache()) get({}, binary);
    }
    std::this_thread::sleep_for(std::chrono::microseconds(700 * turn));
    ::kill(child, SIGKILL);
    ::waitpid(child, nullptr, 0);
    ASSERT_TRUE(get({}, binary) == binary);
  }
  clear_cache();
  EXPECT_TRUE(fs::is_empty(folder_));
}

TEST_F(Cache, ReadersSurviveTwoHundredFaults) {
  const auto read = [&](size_t number) {
    const std::string source(1 + number % 8, 's');
    const std::string binary(3000, static_cast<char>('a' + source.size()));
    return get({"cc", "", source}, binary) == binary;
  };
  std::atomic<bool> is_done = false;
  std::array<std::thread, 3> readers;
  for (std::thread& reader : readers) {
    reader = std::thread([&] {
      for (size_t turn = 0; !is_done; ++turn) {
        EXPECT_TRUE(read(turn));
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      }
    });
  }
  std::mt19937 random(1);
  for (int fault = 0; fault < 200; ++fault) {
    for (size_t number = 0; number < 8; ++number) EXPECT_TRUE(read(number));
    std::vector<fs::path> entries;
    for (const auto& file : fs::directory_iterator(folder_)) {
      if (file.path().extension() == ".entry") entries.push_back(file);
    }
    const fs::path& victim = entries[random() % entries.size()];
    const fs::path& other = entries[random() % entries.size()];
    const auto offset = static_cast<int64_t>(random() % 3000);
    std::error_code ignored;  // A reader may replace the file meanwhile.
    switch (fault % 7) {
      case 0: std::fstream(victim).seekp(offset).put('\x7f'); break;
      case 1: fs::resize_file(victim, offset, ignored); break;
      case 2: std::ofstream(victim, std::ios::app) << "more"; break;
      case 3: fs::rename(other, victim, ignored); break;
      case 4: fs::permissions(victim, fs::perms::all, ignored); break;
      case 5:
        fs::remove(victim, ignored);
        fs::create_symlink(other, victim, ignored);
        break;
      default: clear_cache();
    }
  }
  is_done = true;
  for (std::thread& reader : readers) reader.join();
  EXPECT_GE(builds_, 200);
}

TEST_F(Cache, PastItsCapacityTheLongestUnusedGo) {
  ::setenv("TILEWRIGHT_CACHE_MEGABYTES", "1", 1);
  const std::string binary(400'000, 'x');
  get({"old but used"}, binary);
  get({"unused"}, binary);
  for (const auto& entry : fs::directory_iterator(folder_)) {
    fs::last_write_time(entry, fs::last_write_time(entry) - std::chrono::hours(1));
  }
  get({"old but used"}, binary);
  get({"new"}, binary);
  EXPECT_EQ(cache_usage().entries, 2);
  get({"old but used"}, binary);
  get({"new"}, binary);
  EXPECT_EQ(builds_, 3);
}

TEST_F(Cache, ACapacityThatIsNoPositiveNumberIsRefused) {
  for (const char* setting : {"2G", "0", "-1", "1.5"}) {
    ::setenv("TILEWRIGHT_CACHE_MEGABYTES", setting, 1);
    EXPECT_THROW(get(), ir::ArgumentError) << setting;
  }
  EXPECT_EQ(builds_, 0);
}

TEST_F(Cache, ATildeIsTheHomeFolder) {
  ::setenv("TILEWRIGHT_CACHE_DIR", "~/kernels", 1);
  EXPECT_EQ(cache_directory(), environment_text("HOME") + "/kernels");
}

TEST_F(Cache, ClearingSparesOtherFiles) {
  get();
  std::ofstream(folder_ / "notes.entry") << "mine";
  clear_cache();
  EXPECT_EQ(only_entry().filename(), "notes.entry");
  EXPECT_EQ(cache_usage().bytes, 0);
}

}  // namespace
}  // namespace tilewright::runtime
