// The disk cache of compiled binaries.
//
// A binary is keyed on the text that was compiled, so nothing can be missing from a key. The cache
// only ever saves time: whatever goes wrong with it, the caller gets a freshly built binary.
// Only a setting that makes no sense is an error.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/function_ref.h"

namespace tilewright::runtime {

struct CacheKey {
  std::string_view tool_chain;  // Its name and version, and the machine if the output depends on that.
  std::string_view flags;
  std::string_view source;
};

// The stored bytes, or else what `build` returns. Of the threads and processes that ask for one key at
// once, one builds and the others wait. An exception from `build` passes through, and nothing is stored.
std::string cached_binary(const CacheKey& key, FunctionRef<std::string()> build);

// TILEWRIGHT_CACHE_DIR, a folder under TILELANG_CACHE_DIR, or "tilewright" in the user's cache folder.
std::string cache_directory();

// Off if it was switched off here, or by TILEWRIGHT_DISABLE_CACHE or TILELANG_DISABLE_CACHE.
bool is_cache_enabled();
void set_cache_enabled(bool enabled);

struct CacheUsage {
  int64_t entries = 0;
  int64_t bytes = 0;
  int64_t capacity = 0;  // TILEWRIGHT_CACHE_MEGABYTES. Past it, the entries unused for longest go.
};

CacheUsage cache_usage();
void clear_cache();  // Removes only files that the cache wrote.

}  // namespace tilewright::runtime
