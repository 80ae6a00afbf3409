#include "targets/cpu/launch/tool_chain.h"

#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "ir/diagnostic.h"
#include "runtime/cache.h"
#include "runtime/process.h"
#include "support/environment.h"
#include "targets/cpu/cpu.h"

namespace tilewright::cpu {
namespace {

using runtime::find_program;
using runtime::Outcome;
using runtime::run_process;
using runtime::TemporaryFolder;
using Words = std::vector<std::string>;

Words split_words(const std::string& text) {
  Words words;
  std::istringstream stream(text);
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

// $CC may hold arguments too, as in "ccache gcc". A C++ driver will do, since the language is given with -x.
Words find_compiler() {
  const std::string chosen = environment_text("CC");
  if (std::string path = find_program(chosen); !chosen.empty() && !path.empty()) return {std::move(path)};
  if (Words command = split_words(chosen); !command.empty()) {
    command[0] = find_program(command[0]);
    if (!command[0].empty()) return command;
    throw ir::DeviceError({}, "the C compiler `{}` that CC names was not found", chosen)
        .hint("set CC to gcc or clang, or unset it");
  }
  for (const char* name : {"cc", "gcc", "clang", "g++", "c++", "clang++"}) {
    if (std::string path = find_program(name); !path.empty()) return {std::move(path)};
  }
  throw ir::DeviceError({}, "running kernels on the CPU needs a C compiler, and none was found")
      .hint("install gcc or clang (`apt install gcc`, `dnf install gcc`, `conda install c-compiler`), or set CC");
}

// Instruction sets are named one by one instead of by -march=native. The flags then say all that a binary
// depends on, which makes them a sound cache key in a folder that different machines share.
Words machine_flags(std::string_view vectors) {
  if (!vectors.starts_with("AVX")) return {};
  Words flags{"-msse4.2", "-mpopcnt", "-mavx2", "-mfma", "-mf16c", "-mtune=skylake"};
  if (vectors == "AVX2") return flags;
  flags.insert(flags.end(), {"-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mprefer-vector-width=512"});
  return flags;
}

// None of these changes a result: errno and floating-point traps are not part of the language.
Words compiler_flags(bool is_clang, std::string_view vectors) {
  Words flags = split_words(
      "-std=gnu11 -O2 -ftree-vectorize -fwrapv -fno-strict-aliasing -ffp-contract=off -fno-math-errno "
      "-fno-trapping-math"
      " -fno-stack-protector -fno-asynchronous-unwind-tables -w -pipe -fPIC -shared -nostdlib -s");
  if (!is_clang)
    flags.insert(flags.end(), {"-fvect-cost-model=dynamic", "-fno-tree-loop-distribute-patterns",
                               "--param=vect-epilogues-nomask=0"});
  for (std::string& flag : machine_flags(vectors)) flags.push_back(std::move(flag));
  return flags;
}

// Tells versions apart without starting the compiler, which a warm cache should not have to wait for.
std::string identify(const Words& compiler) {
  std::string identity = format("cpu {} {}", vector_extension(), join(compiler, " "));
  for (const std::string& word : compiler) {
    struct stat status{};
    if (stat(find_program(word).c_str(), &status) == 0) identity += format(" {}:{}", status.st_size, status.st_mtime);
  }
  return identity;
}

std::string version_of(Words compiler) {
  compiler.emplace_back("--version");
  const Outcome outcome = run_process(compiler);
  if (!outcome.succeeded) {
    throw ir::DeviceError({}, "the C compiler {} does not run", compiler[0])
        .note("{}", outcome.output)
        .hint("set CC to a working gcc or clang");
  }
  return outcome.output.substr(0, outcome.output.find('\n'));
}

class Workshop {
 public:
  explicit Workshop(Words compiler)
      : compiler_(std::move(compiler)), is_clang_(version_of(compiler_).find("clang") != std::string::npos) {}

  // The path of the output. `more` follows the source on the command line.
  std::string compile(std::string_view source, std::string_view vectors, const Words& more) {
    const std::string input = folder_.file("kernel.c");
    const std::string output = folder_.file(format("output_{}", ++outputs_));
    if (!(std::ofstream(input) << source << std::flush)) {
      throw ir::DeviceError({}, "cannot write {}", input).hint("set TMPDIR to a folder with free space");
    }
    Words command = compiler_;
    for (const Words& part :
         {compiler_flags(is_clang_, vectors), {"-x", "c", input, "-x", "none", "-o", output}, more}) {
      command.insert(command.end(), part.begin(), part.end());
    }
    if (const Outcome outcome = run_process(command); !outcome.succeeded) fail(outcome.output);
    return output;
  }

  // A shared library's bytes.
  std::string link(std::string_view source, std::string_view vectors, Words more) {
    more.insert(more.end(), {"-lm", "-lc", "-lgcc"});
    std::ostringstream library;
    if (!(library << std::ifstream(compile(source, vectors, more), std::ios::binary).rdbuf())) fail("it wrote nothing");
    return std::move(library).str();
  }

 private:
  [[noreturn]] void fail(const std::string& report) const {
    constexpr size_t longest_report = 4000;
    throw ir::DeviceError({}, "the C compiler {} failed", compiler_[0])
        .note("{}", report.substr(0, longest_report))
        .hint("set CC to gcc 9 or clang 10 or newer, with the C library's development files installed");
  }

  Words compiler_;
  bool is_clang_;
  TemporaryFolder folder_;
  int outputs_ = 0;
};

}  // namespace

std::string build_library(std::string_view source) {
  const Words compiler = find_compiler();
  const std::string identity = identify(compiler);
  const std::string flags = join(compiler_flags(false, vector_extension()), " ");
  return runtime::cached_binary({identity, flags, source},
                                [&] { return Workshop(compiler).link(source, vector_extension(), {}); });
}

std::string link_library(std::string_view source, std::string_view kernels) {
#if defined(__x86_64__)
  const Words widths{"SSE2", "AVX2", "AVX-512"};
#else
  const Words widths{"NEON"};
#endif
  Workshop workshop(find_compiler());
  Words more{"-fvisibility=hidden", "-Wl,--as-needed"};
  for (size_t index = 0; index < widths.size() && !kernels.empty(); ++index) {
    const Words flags{"-c", "-fvisibility=hidden", format("-DTW_BLOCKS=tw_blocks_{}", index)};
    more.push_back(workshop.compile(kernels, widths[index], flags));
  }
  more.insert(more.end(), {"-lpthread", "-ldl"});
  return workshop.link(source, widths.front(), more);
}

std::string describe_compiler() {
  const Words compiler = find_compiler();
  return format("{} ({})", join(compiler, " "), version_of(compiler));
}

std::string_view vector_extension() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return "SSE2";
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  return has_avx512 ? "AVX-512" : "AVX2";
#else
  return "NEON";
#endif
}

}  // namespace tilewright::cpu
