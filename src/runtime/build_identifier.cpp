#include "runtime/build_identifier.h"

#include <link.h>

#include <algorithm>
#include <span>

#include "support/format.h"
#include "support/integer.h"

namespace tilewright::runtime {
namespace {

using Segment = ElfW(Phdr);
using Note = ElfW(Nhdr);

std::string identifier_among(std::span<const unsigned char> notes, int64_t alignment) {
  std::string digits;
  for (size_t start = 0; start + sizeof(Note) <= notes.size() && digits.empty();) {
    const Note& note = *reinterpret_cast<const Note*>(&notes[start]);
    const auto content =
        static_cast<size_t>(round_up(static_cast<int64_t>(start + sizeof(Note) + note.n_namesz), alignment));
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof("GNU")) {
      for (const unsigned byte : notes.subspan(content, note.n_descsz)) digits += format("{:02x}", byte);
    }
    start = static_cast<size_t>(round_up(static_cast<int64_t>(content + note.n_descsz), alignment));
  }
  return digits;
}

int read_if_ours(dl_phdr_info* object, size_t /*size*/, void* result) {
  const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
  const uintptr_t here = reinterpret_cast<uintptr_t>(&read_if_ours) - object->dlpi_addr;
  const auto holds_this = [&](const Segment& each) {
    return each.p_type == PT_LOAD && here - each.p_vaddr < each.p_memsz;
  };
  if (std::ranges::none_of(segments, holds_this)) return 0;
  for (const Segment& segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
    const auto* notes = reinterpret_cast<const unsigned char*>(object->dlpi_addr + segment.p_vaddr);
    *static_cast<std::string*>(result) += identifier_among({notes, segment.p_memsz}, segment.p_align == 8 ? 8 : 4);
  }
  return 1;
}

}  // namespace

const std::string& build_identifier() {
  static const std::string identifier = [] {
    std::string found;
    dl_iterate_phdr(read_if_ours, &found);
    return found;
  }();
  return identifier;
}

}  // namespace tilewright::runtime
