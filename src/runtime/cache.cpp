// An entry is one file: a header with the whole key, a checksum, then the binary. Its name is only a digest, and the
// stored key is compared in full, so two keys with one digest cost a rebuild and never a wrong binary. The checksum
// covers the key too, so that the end of one entry cannot pass for another's.
#include "runtime/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <thread>
#include <vector>

#include "ir/diagnostic.h"
#include "support/environment.h"
#include "support/format.h"

namespace tilewright::runtime {
namespace {

constexpr std::string_view entry_suffix = ".entry";
constexpr size_t digest_length = 16;
constexpr int64_t default_megabytes = 1024;
constexpr int64_t largest_entry = int64_t{1} << 30;
// A process that was stopped while it held a lock must not stop the others for good.
constexpr std::chrono::seconds lock_patience{120};

std::atomic<bool> cache_switch{true};

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (is_open()) ::close(number_);
  }

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_;
};

// The kernel drops the lock when its holder dies. Removing the file can let a latecomer build beside a
// waiter, which wastes time and nothing else.
class BuildLock {
 public:
  explicit BuildLock(std::string path)
      : path_(std::move(path)),
        file_(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR)) {
    const auto deadline = std::chrono::steady_clock::now() + lock_patience;
    while (file_.is_open() && ::flock(file_.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
           std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }
  BuildLock(const BuildLock&) = delete;
  BuildLock& operator=(const BuildLock&) = delete;
  ~BuildLock() {
    if (!file_.is_open()) return;
    ::unlink(path_.c_str());
    ::flock(file_.number(), LOCK_UN);  // Closing is not enough if a forked child shares the descriptor.
  }

 private:
  std::string path_;
  Descriptor file_;
};

// FNV-1a.
std::string digest_of(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return format("{:016x}", hash);
}

std::string header_of(const CacheKey& key) {
  return format("tilewright cache 1 {} {} {}\n{}\n{}\n{}\n", key.tool_chain.size(), key.flags.size(), key.source.size(),
                key.tool_chain, key.flags, key.source);
}

// Entries are code that will run, so one that another user could have written is not trusted.
bool is_private(const struct stat& status) {
  return S_ISREG(status.st_mode) && status.st_uid == ::geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::optional<std::string> read_entry(const std::string& path, const std::string& header) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status{};
  if (!file.is_open() || ::fstat(file.number(), &status) != 0) return std::nullopt;
  if (!is_private(status) || status.st_size > largest_entry) return std::nullopt;

  std::string bytes(static_cast<size_t>(status.st_size), '\0');
  if (::read(file.number(), bytes.data(), bytes.size()) != status.st_size) return std::nullopt;
  if (bytes.size() < header.size() + digest_length || !bytes.starts_with(header)) return std::nullopt;
  std::string binary = bytes.substr(header.size() + digest_length);
  if (bytes.compare(header.size(), digest_length, digest_of(header + binary)) != 0) return std::nullopt;
  ::futimens(file.number(), nullptr);  // Marks it as recently used.
  return binary;
}

void write_entry(const std::string& path, const std::string& bytes) {
  std::string temporary = path + ".XXXXXX";
  const Descriptor file(::mkostemp(temporary.data(), O_CLOEXEC));
  if (!file.is_open()) return;
  const bool is_complete = ::write(file.number(), bytes.data(), bytes.size()) == static_cast<ssize_t>(bytes.size());
  if (!is_complete || ::rename(temporary.c_str(), path.c_str()) != 0) ::unlink(temporary.c_str());
}

void make_directories(const std::string& path) {
  for (size_t end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1)) {
    ::mkdir(path.substr(0, end).c_str(), S_IRWXU);
  }
  ::mkdir(path.c_str(), S_IRWXU);
}

struct StoredFile {
  std::string path;
  int64_t bytes = 0;
  int64_t last_use = 0;
};

// Entries, and the temporary files and locks that a killed process left beside them.
std::vector<StoredFile> stored_files() {
  const std::string directory = cache_directory();
  std::vector<StoredFile> files;
  DIR* listing = ::opendir(directory.c_str());
  if (listing == nullptr) return files;
  while (const dirent* item = ::readdir(listing)) {
    const std::string_view name = item->d_name;
    if (name.find_first_not_of("0123456789abcdef") != digest_length) continue;
    if (!name.substr(digest_length).starts_with(entry_suffix)) continue;
    std::string path = format("{}/{}", directory, name);
    struct stat status{};
    if (::lstat(path.c_str(), &status) != 0) continue;
    files.push_back({std::move(path), status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec});
  }
  ::closedir(listing);
  return files;
}

int64_t cache_capacity() {
  constexpr const char* variable = "TILEWRIGHT_CACHE_MEGABYTES";
  const std::string text = environment_text(variable);
  const std::optional<int64_t> megabytes = text.empty() ? default_megabytes : environment_count(variable);
  if (!megabytes) {
    throw ir::ArgumentError({}, "{} must be a positive number with no unit, not `{}`", variable, text)
        .hint("TILEWRIGHT_DISABLE_CACHE=1 switches the cache off");
  }
  return std::min(*megabytes, int64_t{1} << 40) << 20;
}

// Listing the folder costs as much as a small compile once it holds tens of thousands of entries, so a
// process does it on its first store and then after each sixty-fourth of the capacity that it writes.
void evict_after_storing(int64_t bytes, int64_t capacity) {
  static std::atomic<int64_t> unchecked_bytes{largest_entry << 30};
  if (unchecked_bytes.fetch_add(bytes) + bytes < capacity / 64) return;
  unchecked_bytes = 0;

  std::vector<StoredFile> files = stored_files();
  std::ranges::sort(files, std::greater{}, &StoredFile::last_use);
  int64_t total = 0;
  for (const StoredFile& file : files) {
    total += file.bytes;
    if (total > capacity) ::unlink(file.path.c_str());
  }
}

}  // namespace

std::string cached_binary(const CacheKey& key, FunctionRef<std::string()> build) {
  const std::string directory = cache_directory();
  if (!is_cache_enabled() || directory.empty()) return build();
  const int64_t capacity = cache_capacity();
  const std::string header = header_of(key);
  const std::string path = format("{}/{}{}", directory, digest_of(header), entry_suffix);
  if (auto binary = read_entry(path, header)) return *std::move(binary);

  make_directories(directory);
  const BuildLock lock(path + ".lock");
  if (auto binary = read_entry(path, header)) return *std::move(binary);
  std::string binary = build();
  const std::string entry = header + digest_of(header + binary) + binary;
  write_entry(path, entry);
  evict_after_storing(static_cast<int64_t>(entry.size()), capacity);
  return binary;
}

std::string cache_directory() {
  struct Place {
    const char* variable;
    const char* below;
  };
  for (const auto& [variable, below] : {Place{"TILEWRIGHT_CACHE_DIR", ""}, Place{"TILELANG_CACHE_DIR", "/tilewright"},
                                        Place{"XDG_CACHE_HOME", "/tilewright"}, Place{"HOME", "/.cache/tilewright"}}) {
    std::string base = environment_text(variable);
    // A Dockerfile or a service's settings leave the tilde as it is.
    if (base == "~" || base.starts_with("~/")) base.replace(0, 1, environment_text("HOME"));
    if (!base.empty()) return base + below;
  }
  return {};
}

bool is_cache_enabled() {
  return cache_switch && !environment_flag("TILEWRIGHT_DISABLE_CACHE") && !environment_flag("TILELANG_DISABLE_CACHE");
}

void set_cache_enabled(bool enabled) { cache_switch = enabled; }

CacheUsage cache_usage() {
  CacheUsage usage{.capacity = cache_capacity()};
  for (const StoredFile& file : stored_files()) {
    usage.entries += file.path.ends_with(entry_suffix) ? 1 : 0;
    usage.bytes += file.bytes;
  }
  return usage;
}

void clear_cache() {
  for (const StoredFile& file : stored_files()) ::unlink(file.path.c_str());
}

}  // namespace tilewright::runtime
