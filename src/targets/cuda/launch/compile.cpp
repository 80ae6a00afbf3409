#include "targets/cuda/launch/compile.h"

#include <algorithm>
#include <charconv>

#include "runtime/cache.h"
#include "support/text.h"
#include "targets/cuda/launch/libraries.h"
#include "targets/cuda/launch/ptx_repair.h"

namespace tilewright::cuda {
namespace {

// Pasted source includes these out of habit. NVRTC has none of them, and what they declare is there already.
constexpr std::array empty_headers{"assert.h",
                                   "cassert",
                                   "cmath",
                                   "cstddef",
                                   "cstdint",
                                   "cstdio",
                                   "cstdlib",
                                   "cuda.h",
                                   "math.h",
                                   "stddef.h",
                                   "stdint.h",
                                   "stdlib.h",
                                   "stdio.h",
                                   "cuda_runtime.h",
                                   "tl_templates/cuda/common.h",
                                   "tl_templates/cuda/cuda_fp8.h"};

// nvcc's flags that NVRTC lacks or that we set ourselves. None of them changes a result.
constexpr auto ignored_flags =
    std::to_array<std::string_view>({"-O", "--expt-", "-expt-", "--extended-lambda", "-std", "--std", "-Xcompiler",
                                     "--compiler-options", "-arch", "-gencode", "-W"});

bool names_own_headers(std::string_view flag) {
  constexpr std::array prefixes{"-I", "--include-path", "-isystem", "--pre-include"};
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return flag.starts_with(prefix); });
}

void add_users_flags(std::vector<std::string>& flags, const std::vector<std::string>& wanted) {
  // nvcc lets a flag's value be the next word, and NVRTC does not.
  std::vector<std::string> joined;
  const std::string all = join(wanted, " ");
  for (const std::string_view word : split(all, " \t\n")) {
    const std::string last = joined.empty() ? "" : joined.back();
    const bool takes_flags =
        last == "-Xptxas" || last == "--ptxas-options" || last == "-Xcompiler" || last == "--compiler-options";
    if (last.empty() || (word.starts_with('-') && !takes_flags)) {
      joined.emplace_back(word);
    } else if (names_own_headers(last) && last != "-I" &&
               (last.starts_with("-I") || last.find('=') != std::string::npos)) {
      joined.back() += format(" {}", word);  // A path with a space in it.
    } else {
      joined.back() += format("{}{}", last.size() == 2 ? "" : "=", word);
    }
  }
  for (const std::string& flag : joined) {
    if (std::ranges::any_of(ignored_flags, [&](std::string_view prefix) { return flag.starts_with(prefix); })) continue;
    if (!flag.starts_with("-Xptxas=") && !flag.starts_with("--ptxas-options=")) {
      flags.push_back(flag);
      continue;
    }
    for (const std::string_view option : split(std::string_view(flag).substr(flag.find('=') + 1), ",")) {
      if (option != "-v" && option != "--verbose") flags.push_back(format("-Xptxas={}", option));
    }
  }
}

void require_support(const Target& target) {
  int count = 0;
  nvrtc().architecture_count(&count);
  std::vector<int> known(count);
  nvrtc().architectures(known.data());
  if (std::ranges::find(known, target.architecture) != known.end()) return;
  throw ir::DeviceError({}, "NVRTC {} cannot compile for {}", nvrtc_status().version, target)
      .note("it knows {}", join(known))
      .hint("name one of those, or get a newer one: pip install --upgrade nvidia-cuda-nvrtc");
}

std::vector<std::string> flags_for(const Source& source, const ir::Options& options, const Target& target,
                                   const char* form) {
  require_support(target);
  // A binary runs on one architecture anyway, so it may have that one's own instructions.
  std::vector<std::string> flags{
      format("-arch={}_{}{}", form, target.architecture, target.architecture >= 90 ? "a" : ""), "-std=c++20",
      "-Xptxas=-v"};
  if (nvrtc_release() >= 1209) flags.emplace_back("--no-cache");  // Its own cache starts the driver, and drops the log.
  if (nvrtc_release() >= 1204 && !source.has_foreign_code) flags.emplace_back("--minimal");
  if (source.has_foreign_code) flags.emplace_back("--device-as-default-execution-space");
  if (source.needs_headers) flags.push_back("-I" + header_folder());
  std::vector<std::string> users;
  add_users_flags(users, options.compile_flags);
  // The emitter has chosen the approximate functions by name. This is for subnormals, and for pasted source.
  const bool sets_ftz = std::ranges::any_of(users, [](const std::string& flag) { return flag.find("-ftz") < 2; });
  if (options.fast_math && !sets_ftz) flags.emplace_back("--ftz=true");
  flags.insert(flags.end(), users.begin(), users.end());
  return flags;
}

// When allocation fails, ptxas may leave no more than its note on serialised wgmmas.
bool lacks_registers(std::string_view log) {
  const auto says = [&](std::string_view words) { return log.find(words) != std::string_view::npos; };
  return says("(C7602)") || says("(C7512)") || says("Register allocation failed");
}

class Compilation {
 public:
  Compilation(const Source& source, const ir::Options& options, const std::vector<std::string>& flags) {
    const std::vector<const char*> nothing(empty_headers.size(), "");
    expect(functions_.create(&program_, source.text.c_str(), "kernel.cu", empty_headers.size(), nothing.data(),
                             empty_headers.data()));
    std::vector<const char*> arguments;
    arguments.reserve(flags.size());
    for (const std::string& flag : flags) arguments.push_back(flag.c_str());
    const abi::Result result = functions_.compile(program_, static_cast<int>(arguments.size()), arguments.data());
    if (result == 0) return;
    const std::string message = log();
    functions_.destroy(&program_);
    if (result == abi::nvrtc_invalid_option && !options.compile_flags.empty()) {
      throw ir::CompileError({}, "NVRTC does not take these compile_flags: {}", join(options.compile_flags, " "))
          .note("{}", message);
    }
    if (lacks_registers(message)) {
      const auto kernel =
          std::ranges::find_if(source.origins, [](const ir::Span& span) { return span.file != nullptr; });
      throw ir::CompileError(kernel == source.origins.end() ? ir::Span{} : *kernel,
                             "a thread needs more registers than it can have")
          .note("the threads of a block share 65536 registers, and a product's accumulator cannot be spilled")
          .hint("make the fragments smaller, or use fewer threads so that each has more");
    }
    if (source.has_foreign_code) {
      throw ir::CompileError({}, "the CUDA code that this program pastes or calls does not compile")
          .note("{}", message)
          .hint("the line numbers are those of get_kernel_source()");
    }
    ir::internal_error("NVRTC refused the generated code:\n{}", message);
  }
  Compilation(const Compilation&) = delete;
  Compilation& operator=(const Compilation&) = delete;
  ~Compilation() { functions_.destroy(&program_); }

  std::string log() const { return text(fetch(functions_.log_size, functions_.log)); }
  std::string ptx() const { return text(fetch(functions_.ptx_size, functions_.ptx)); }
  std::string entry() const { return log() + '\0' + fetch(functions_.cubin_size, functions_.cubin); }  // For the cache.

 private:
  static void expect(abi::Result result) {
    if (result != 0) throw ir::DeviceError({}, "NVRTC failed with error {}", result);
  }
  static std::string text(const std::string& terminated) { return terminated.substr(0, terminated.find('\0')); }

  std::string fetch(decltype(abi::Nvrtc::log_size) measure, decltype(abi::Nvrtc::log) read) const {
    size_t size = 0;
    expect(measure(program_, &size));
    std::string bytes(size, '\0');
    expect(read(program_, bytes.data()));
    return bytes;
  }

  const abi::Nvrtc& functions_ = nvrtc();
  abi::Handle program_ = nullptr;
};

// Leaves `number` alone unless the line has "<number> <unit>".
void read_quantity(std::string_view line, std::string_view unit, int64_t& number) {
  const size_t end = line.find(format(" {}", unit));
  if (end == std::string_view::npos || end == 0) return;
  std::from_chars(line.data() + (line.rfind(' ', end - 1) + 1), line.data() + end, number);
}

}  // namespace

KernelReport parse_ptxas_log(std::string_view log, const std::string& kernel) {
  KernelReport report{.name = kernel};
  bool is_about_kernel = false;
  for (const std::string_view line : split(log, "\n")) {
    if (const size_t code = line.find("(C75"); code != std::string_view::npos) {
      // A note names its function, unless it is about the whole file.
      const bool is_ours = line.find(format("'{}'", kernel)) != std::string_view::npos ||
                           line.find("function '") == std::string_view::npos;
      if (is_ours)
        report.notes.push_back(format("{}:{}", line.substr(code + 1, 5), line.substr(std::min(code + 7, line.size()))));
    } else if (line.find("Function properties for ") != std::string_view::npos) {
      is_about_kernel = line.ends_with(" " + kernel);
    } else if (is_about_kernel) {
      read_quantity(line, "registers", report.registers);
      read_quantity(line, "bytes stack frame", report.stack_bytes);
      read_quantity(line, "bytes spill stores", report.spill_bytes);
    }
  }
  return report;
}

Binary compile_binary(const Source& source, const ir::Options& options, const Target& target) {
  const std::vector<std::string> flags = flags_for(source, options, target, "sm");
  const std::string tool_chain = nvrtc_identity() + ", negations hidden";  // A repair is part of it.
  const auto build = [&] {
    const Compilation compilation(source, options, flags);
    const auto repaired = target.architecture >= 90 ? with_negations_hidden(compilation.ptx()) : std::nullopt;
    if (!repaired) return compilation.entry();
    return Compilation({.text = source_that_assembles(*repaired)}, options, flags).entry();
  };
  // The key cannot hold the contents of the user's own headers.
  const std::string users_flags = join(options.compile_flags, " ");
  const bool has_own_headers = source.text.find("#include \"") != std::string::npos ||
                               source.text.find("#include </") != std::string::npos ||
                               std::ranges::any_of(split(users_flags, " \t\n"), names_own_headers);
  const std::string entry =
      has_own_headers ? build() : runtime::cached_binary({tool_chain, join(flags, " "), source.text}, build);
  const size_t end_of_log = entry.find('\0');
  Binary binary{.cubin = entry.substr(end_of_log + 1), .log = entry.substr(0, end_of_log)};
  for (const Signature& kernel : source.kernels) binary.kernels.push_back(parse_ptxas_log(binary.log, kernel.name));
  return binary;
}

std::string compile_ptx(const Source& source, const ir::Options& options, const Target& target) {
  return Compilation(source, options, flags_for(source, options, target, "compute")).ptx();
}

}  // namespace tilewright::cuda
