// Statements. There is one struct for all of them, and a descriptor says what each kind holds and
// which memory it touches. ops.h lists the portable kinds; a target lists its own.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "ir/expr.h"

namespace tilewright::ir {

// A box in a buffer. With no extents it is a point: one element, or the start of what the
// operation moves from there.
struct Region {
  Buffer buffer;
  std::vector<Expr> starts;
  std::vector<Expr> extents;

  bool is_point() const { return extents.empty(); }
};

Region whole(const Buffer& buffer);
bool is_whole(const Region& region);
inline Region point(Buffer buffer, std::vector<Expr> indices) { return {std::move(buffer), std::move(indices), {}}; }

enum class Access : uint8_t { none, read, write, update };

// Who carries a statement out.
enum class Scope : uint8_t {
  thread,  // Every thread that reaches it, each for itself.
  warp,    // The 32 lanes of a warp, together.
  team,    // All threads of the team, sharing the work. They must all reach it.
};

struct OpInfo {
  static constexpr int any = -1;

  std::string_view name;
  Scope scope = Scope::thread;
  int results = 0;
  int operands = 0;
  int regions = 0;                     // This many are required,
  std::array<Access, 3> access{};      // and are touched like this.
  bool has_extra_regions = false;      // Any number more may follow,
  Access extra_access = Access::none;  // all touched like this.
  int blocks = 0;
  bool is_async_proxy = false;  // Hardware reaches its shared regions by a path that `fence_async` orders.
  bool is_pure = false;         // It has no effect but its results and the regions it writes.

  Access access_to(size_t region) const {
    return region < static_cast<size_t>(regions) ? access[region] : extra_access;
  }
};

// Compile-time settings of a statement or kernel. An absent one reads as its default.
class Attributes {
 public:
  using Value = std::variant<int64_t, std::string, std::vector<int64_t>>;
  using Entry = std::pair<std::string, Value>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);

  bool has(std::string_view name) const { return find(name) != nullptr; }
  int64_t integer(std::string_view name, int64_t fallback = 0) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  std::string_view text(std::string_view name, std::string_view fallback = {}) const;
  std::vector<int64_t> list(std::string_view name) const;

  void set(std::string_view name, Value value);
  void erase(std::string_view name);
  const std::vector<Entry>& entries() const { return entries_; }  // Sorted by name.

 private:
  const Value* find(std::string_view name) const;

  std::vector<Entry> entries_;
};

struct Op;
using Block = std::vector<Op>;

// Statements are plain values: a pass edits its own copy in place.
struct Op {
  const OpInfo* info = nullptr;
  // The variables it defines. They are visible in its blocks if it has any, and otherwise in the
  // rest of the enclosing block. A variable is defined once on any path.
  std::vector<Expr> results;
  std::vector<Region> regions;
  std::vector<Expr> operands;
  Attributes attributes;
  std::vector<Block> blocks;
  Span span;

  // Out of line, so that each file that copies a statement does not compile the code to do it.
  Op();
  explicit Op(const OpInfo& kind, std::vector<Region> op_regions = {}, std::vector<Expr> op_operands = {},
              Attributes op_attributes = {}, Span op_span = {});
  Op(const Op&);
  Op(Op&&) noexcept;
  Op& operator=(const Op&);
  Op& operator=(Op&&) noexcept;
  ~Op();

  bool is(const OpInfo& kind) const { return info == &kind; }
  Block& body() { return blocks.front(); }
  const Block& body() const { return blocks.front(); }
};

void append(Block& block, Block more);

}  // namespace tilewright::ir
