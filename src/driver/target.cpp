#include "driver/target.h"

#include <charconv>

#include "ir/diagnostic.h"
#include "support/environment.h"
#include "targets/cuda/launch/device.h"

namespace tilewright::driver {
namespace {

constexpr int oldest_architecture = 80;

[[noreturn]] void refuse(std::string_view text) {
  throw ir::CompileError({}, "the target `{}` is not supported", text)
      .hint(R"(use "auto", "cpu", "ascend", "cuda", or an NVIDIA architecture from "sm_80" on)");
}

bool is_automatic(std::string_view text) { return text.empty() || text == "auto"; }

Target parse_named(std::string_view text) {
  const std::string_view kind = text.substr(0, text.find(' '));
  if (kind == "cpu" || kind == "c" || kind == "llvm") return {};
  if (kind == "ascend" || kind == "ascendc" || kind == "pto") return {.is_ascend = true};
  if (kind != "cuda" && !kind.starts_with("sm_")) refuse(text);
  const size_t prefix = text.find("sm_");
  if (prefix == std::string_view::npos) return {.is_cuda = true};
  int number = 0;
  std::from_chars(text.data() + prefix + 3, text.data() + text.size(), number);
  if (number < oldest_architecture || number > 999) refuse(text);
  return {.is_cuda = true, .architecture = cuda::Target{number}};
}

// Nothing if the variable leaves the choice open.
std::optional<Target> preferred_target() {
  const std::string text = environment_text("TILEWRIGHT_TARGET");
  if (is_automatic(text)) return std::nullopt;
  try {
    return parse_named(text);
  } catch (ir::CompileError& error) {
    error.note("TILEWRIGHT_TARGET names it");
    throw;
  }
}

int64_t read_checked_blocks() {
  const std::string text = environment_text("TILEWRIGHT_CHECK_BLOCKS");
  if (text.empty()) return 0;
  if (text == "all") return INT64_MAX;
  if (const std::optional<int64_t> count = environment_count("TILEWRIGHT_CHECK_BLOCKS")) return *count;
  throw ir::ArgumentError({}, "TILEWRIGHT_CHECK_BLOCKS must be a positive number or `all`, not `{}`", text);
}

}  // namespace

Mode Mode::from_environment() {
  Mode mode{.is_checked = environment_flag("TILEWRIGHT_CHECK")};
  if (mode.is_checked) mode.checked_blocks = read_checked_blocks();
  if (const std::optional<Target> preferred = preferred_target()) mode.architecture = preferred->architecture;
  return mode;
}

Target parse_target(std::string_view text) {
  if (!is_automatic(text)) {
    Target target = parse_named(text);
    target.is_named = true;
    return target;
  }
  // The variable's architecture is left to `Mode`, which follows it from call to call.
  if (const std::optional<Target> preferred = preferred_target()) return {.is_cuda = preferred->is_cuda};
  return {.is_cuda = Mode::from_environment().is_checked || !cuda::devices().empty()};
}

cuda::Target architecture_of(const Target& target, const Mode& mode) {
  if (target.architecture) return *target.architecture;
  if (mode.architecture) return *mode.architecture;
  if (mode.is_checked || cuda::devices().empty()) return {};
  const cuda::Device& device = cuda::devices().front();
  if (device.target.architecture < oldest_architecture) {
    throw ir::DeviceError({}, "{} is {}, and the oldest supported GPU is sm_80", device.name, device.target)
        .hint(R"(compile with target="cpu" and pass host tensors)");
  }
  return device.target;
}

}  // namespace tilewright::driver
