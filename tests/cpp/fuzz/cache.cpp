// Whatever has happened to an entry's file, the cache gives the right binary, and the entry is whole afterwards.
#include "runtime/cache.h"

#include "fuzzer.h"

namespace {

using namespace tilewright;
namespace fs = std::filesystem;

// Few letters, so that one field can pass for the end of another.
std::string random_text(fuzz::Random& random) {
  std::string text(random() % 40, '\0');
  for (char& character : text) character = fuzz::pick("01 \n", random);
  return text;
}

struct Entry {
  explicit Entry(fuzz::Random& random)
      : tool_chain(random_text(random)),
        flags(random_text(random)),
        source(random_text(random)),
        binary(random_text(random)) {}

  // Returns whether it had to be built.
  bool fetch() const {
    bool is_built = false;
    const std::string fetched = runtime::cached_binary({tool_chain, flags, source}, [&] {
      is_built = true;
      return binary;
    });
    if (fetched != binary) throw std::runtime_error("the cache gave a wrong binary");
    return is_built;
  }

  // Makes it the cache's only entry.
  fs::path store() const {
    runtime::clear_cache();
    fetch();
    return fs::directory_iterator(runtime::cache_directory())->path();
  }

  std::string tool_chain;
  std::string flags;
  std::string source;
  std::string binary;
};

std::string_view attempt(fuzz::Trial& trial) {
  fuzz::Random& random = trial.random;
  const std::string other = fuzz::read_file(Entry(random).store());
  const Entry entry(random);
  const fs::path file = entry.store();
  const std::string whole = fuzz::read_file(file);
  trial.input = whole;
  if (random() % 4 == 0) trial.input = whole.substr(0, random() % whole.size()) + other.substr(random() % other.size());
  for (uint64_t edits = random() % 3; edits > 0; --edits) fuzz::damage_bytes(trial.input, random);
  std::ofstream(file, std::ios::binary) << trial.input;
  const bool is_built = entry.fetch();
  if (is_built != (trial.input != whole)) throw std::runtime_error("the cache misjudged this entry");
  if (entry.fetch()) throw std::runtime_error("the entry was not repaired");
  return is_built ? "rebuilt" : "intact";
}

}  // namespace

int main(int count, char** arguments) {
  std::string folder = fs::temp_directory_path() / "tilewright-fuzz-XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr) return EXIT_FAILURE;
  ::setenv("TILEWRIGHT_CACHE_DIR", folder.c_str(), 1);
  const int status = fuzz::run_trials(count, arguments, &attempt);
  fs::remove_all(folder);
  return status;
}
