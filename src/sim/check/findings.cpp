#include "sim/check/findings.h"

#include "sim/check/names.h"

namespace tilewright::sim {
namespace {

using ir::CheckError;

[[noreturn]] void hold(Warp& warp, Origin origin, CheckError error) {
  ThreadBlock& block = *warp.block;
  const OriginRecord& record = block.origins.at(origin);
  if (record.place == nullptr) {
    error.note_at(*record.span, "the value comes from this shuffle, which reads a lane that takes no part")
        .hint("make every lane that is read reach the shuffle, and name it in the mask");
  } else {
    const std::string element = name_element(block, *record.place, record.offset);
    error.note_at(*record.span, "the value comes from this read of {}, which nothing had written", element);
    if (record.overwritten_by != nullptr) {
      error.note("those bytes hold `{}`, which shares the memory", record.overwritten_by->buffer->name);
    }
    error.hint("fill `{}` first, for example with T.clear", record.place->storage->buffer->name);
  }
  if (!block.grid->held_finding) block.grid->held_finding = std::move(error);
  throw WarpStopped{};
}

std::string_view verb(Touch touch) {
  switch (touch) {
    case Touch::read: return "read";
    case Touch::atomic_read: return "atomic read";
    case Touch::atomic_write: return "atomic update";
    default: return "write";
  }
}

// "a write by thread 3", "a read by the bulk store of thread 0".
std::string name_access(const Grid& grid, const Access& access, bool names_block) {
  std::string who = name_threads(threads_of(access.warp, access.lanes));
  if (names_block) who += " of " + name_block(*grid.launch, grid.block_indices[access.block]);
  switch (access.channel) {
    case Channel::async_load: who = "the asynchronous copy of " + who; break;
    case Channel::product: who = "the asynchronous product of " + who; break;
    case Channel::bulk_load: who = "the bulk load of " + who; break;
    case Channel::bulk_source:
    case Channel::bulk_store: who = "the bulk store of " + who; break;
    default: break;
  }
  const std::string_view action = verb(access.touch);
  return format("{} {} by {}", action.starts_with('a') ? "an" : "a", action, who);
}

// Whether some thread has waited for the asynchronous work, so that only a barrier is missing.
bool has_been_awaited(ThreadBlock& block, const Access& access) {
  if (access.channel == Channel::bulk_load) return false;
  const Queue& queue = block.warps[access.warp].queue(access.channel);
  return (is_per_lane(access.channel) ? queue.awaited[first_lane(access.lanes)] : queue.complete) >= access.time;
}

std::string_view wait_for(Channel channel) {
  switch (channel) {
    case Channel::async_load: return "wait for the copy first, with T.ptx_wait_group";
    case Channel::product: return "wait for the product first, with T.wait_wgmma";
    case Channel::bulk_load: return "wait on the copy's barrier first, with the parity of the phase that the copy ends";
    default: return "wait for the store first, with T.tma_store_wait";
  }
}

std::string_view race_hint(const ThreadBlock& block, const Access& earlier, const Access& later) {
  const bool both_write = earlier.touch != Touch::read && later.touch != Touch::read;
  if (earlier.block != later.block) {
    return both_write ? "blocks run in any order: give each its own elements, or use an atomic such as T.atomic_add"
                      : "blocks run in any order: use atomics, with release and acquire to order other accesses, or "
                        "T.sync_grid, or two kernels";
  }
  if (later.channel == Channel::bulk_load) {
    return "readers of the old contents must finish before they release the buffer, and readers of the new ones must "
           "wait for the copy: check the order and the parities";
  }
  if (both_write && earlier.place == later.place) {
    return "give each thread its own element, or use a reduction or an atomic such as T.atomic_add";
  }
  if (earlier.warp == later.warp && !is_async_proxy(later.channel)) {
    return "the lanes of a warp need not run in step: put T.sync_warp() or T.sync_threads() between the two";
  }
  if (!block.phase_barriers.empty()) {
    return "let one side arrive at a barrier after its access, and the other wait there before its own";
  }
  return "put a barrier that both sides pass between the two, such as T.sync_threads()";
}

}  // namespace

void report_undefined_use(Warp& warp, const Register& value, Lanes lanes, const ir::Span& span, Use use,
                          const Place* place) {
  const int lane = first_lane(value.undefined & lanes);
  std::string what = use == Use::branch ? "decides a branch" : "controls this statement";
  if (use == Use::address) what = format("is used to index `{}`", place->buffer->name);
  hold(warp, value.origins[lane],
       CheckError(span, "an unwritten value {} in {}", what, name_threads(warp, lane_bit(lane))));
}

void report_undefined_output(Warp& warp, int lane, Origin origin, const Place& place, int64_t offset) {
  hold(warp, origin,
       CheckError(place.span, "an unwritten value reaches {} in {}", name_element(*warp.block, place, offset),
                  name_threads(warp, lane_bit(lane))));
}

void report_bad_index(Warp& warp, int lane, const Place& place, int64_t elements) {
  std::vector<int64_t> indices;
  std::vector<int64_t> shape;
  for (const Place::Axis& axis : place.axes) {
    indices.push_back(warp[axis.index].integer(lane));
    shape.push_back(warp[axis.extent].integer(lane));
  }
  const std::string& name = place.buffer->name;
  throw BadIndex(CheckError(place.span, "out of range: {} touches {}`{}[{}]`", name_threads(warp, lane_bit(lane)),
                            elements > 1 ? format("{} elements from ", elements) : "", name, join(indices))
                     .note("`{}` is stored with shape [{}]", name, join(shape))
                     .hint("{}", place.storage->memory == Memory::global
                                     ? "test the index first, or leave the bounds guards of global memory on"
                                     : "test the index first: only global accesses are guarded for you"));
}

void report_outside(Warp& warp, int lane, const Place& place, int64_t offset, int64_t bytes) {
  const Storage& storage = *place.storage;
  const Launch& launch = *warp.block->grid->launch;
  const int64_t size = storage.parameter ? launch.tensors[*storage.parameter].end : storage.bytes;
  throw CheckError(place.span, "out of range: {} touches {} bytes at byte {} of `{}`",
                   name_threads(warp, lane_bit(lane)), bytes, offset, storage.buffer->name)
      .note("`{}` has {} bytes", storage.buffer->name, size)
      .hint("check the shape and strides of the view, box or descriptor that the access goes through");
}

void report_misaligned(Warp& warp, int lane, const Place& place, int64_t offset, int64_t alignment, uint64_t excess) {
  throw CheckError(place.span, "misaligned access: {} needs {} to lie on a multiple of {} bytes",
                   name_threads(warp, lane_bit(lane)), name_element(*warp.block, place, offset), alignment)
      .note("its address is {} bytes past one", excess)
      .hint("start at an aligned element, or move fewer elements at once");
}

void report_bad_pointer(Warp& warp, int lane, const Place& place, uint64_t pointer, int64_t offset) {
  throw CheckError(place.span, "bad pointer: {} touches {}, where there is no memory to touch",
                   name_threads(warp, lane_bit(lane)), name_element(*warp.block, place, offset))
      .note("`{}` was made from the address {:#x}", place.buffer->name, pointer)
      .hint("pass the address of a live host tensor that is as large as the view");
}

void report_wrong_memory(const Place& place, std::string_view wanted) {
  throw CheckError(place.span, "this statement needs `{}` to be {}, but it is {}", place.buffer->name, wanted,
                   place.buffer->space);
}

void report_hazard(Warp& warp, const Access& access, int64_t offset, const Hazard& hazard) {
  ThreadBlock& block = *warp.block;
  const Grid& grid = *block.grid;
  const Access& earlier = hazard.earlier;
  const Place& place = block.code->places[access.place];
  const Place& other = block.code->places[earlier.place];
  const std::string element = name_element(block, place, offset);
  const bool is_same_block = earlier.block == access.block;
  const std::string now = name_access(grid, access, grid.launch->blocks() > 1);
  const std::string before = name_access(grid, earlier, !is_same_block);
  const bool is_in_flight = is_async(earlier.channel) && is_same_block && !has_been_awaited(block, earlier);

  CheckError error(place.span, "race on {}: {} is not ordered after {}", element, now, before);
  std::string_view hint = race_hint(block, earlier, access);
  if (hazard.lacks_only_fence && access.touch != Touch::read) {
    error = CheckError(place.span, "missing proxy fence on {}: {} may overtake {}", element, now, before);
    hint = "put T.fence_proxy_async() before the barrier that releases the buffer";
  } else if (hazard.lacks_only_fence) {
    error = CheckError(place.span, "missing proxy fence on {}: {} may not see {}", element, now, before);
    hint = "put T.fence_proxy_async() after the write and before the barrier that follows it";
  } else if (is_in_flight) {
    error = CheckError(place.span, "{} is still in use: {} does not wait for {}", element, now, before);
    const bool is_reload = earlier.channel == Channel::bulk_load && access.channel == Channel::bulk_load;
    hint = is_reload
               ? "wait until the readers release the buffer before loading it again: check the slot and the parity"
               : wait_for(earlier.channel);
  }
  error.note_at(other.span, "the earlier {} is here", verb(earlier.touch));
  if (other.storage != place.storage) {
    error.note("it goes through `{}`, which shares that memory", other.storage->buffer->name);
  }
  throw error.hint("{}", hint);
}

void report_register_in_flight(Warp& warp, Lanes lanes, const Place& place, int64_t offset, bool is_write,
                               const Place& product) {
  throw CheckError(place.span, "{} is still in use: a {} by {} does not wait for an asynchronous product",
                   name_element(*warp.block, place, offset), is_write ? "write" : "read", name_threads(warp, lanes))
      .note_at(product.span, "the product starts here")
      .hint("{}", wait_for(Channel::product));
}

void report_untied_register(Warp& warp, const Place& place, int64_t offset, const Place& product) {
  throw CheckError(place.span,
                   "{} is still in use: the wait for its product does not list it, so this read may move above that",
                   name_element(*warp.block, place, offset))
      .note_at(product.span, "the product starts here")
      .hint("this is a bug in Tilewright; please report it");
}

}  // namespace tilewright::sim
