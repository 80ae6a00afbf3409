#define FMT_HEADER_ONLY  // This file is the one copy of fmt, so nothing is linked or shipped.
#include "support/format.h"

#include <fmt/format.h>

namespace tilewright::detail {

std::string format_arguments(std::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

}  // namespace tilewright::detail
