// What has been learnt about expressions, as a map whose copies share their storage.
#pragma once

#include "arith/facts.h"
#include "arith/linear.h"

namespace tilewright::arith {

// Where a value comes from, which decides whether arithmetic on it may be taken not to overflow.
// A value computed from several has the last origin among them.
enum class Origin : uint8_t {
  fixed,  // Constants, and indices with constant extents. Their ranges tell whether they overflow.
  sized,  // Size symbols, and the indices that they bound. These are taken not to overflow.
  data,   // Anything else. It wraps unless its range says otherwise.
};

struct Summary {
  Interval range;
  int64_t divisor = 1;
  Origin origin = Origin::data;
};

// A form over the mathematical integers that is known to be at least 0.
using Inequality = std::shared_ptr<const LinearForm>;

struct Fact {
  Summary summary;                       // The origin counts only for variables.
  std::vector<Inequality> inequalities;  // Those that bound this atom by others.
  // What a bound variable stands for, if that reads no memory.
  ir::Expr expansion;   // With no bound variable left in it.
  ir::Expr definition;  // For the simplifier, if it is cheap to look through. No variable in it has one.
};

class Knowledge {
 public:
  const Fact* find(const ir::Expr& key) const;
  Fact get(const ir::Expr& key) const;  // Nothing known, if there is no entry.
  void set(const ir::Expr& key, Fact fact);

 private:
  // A search tree on the bits of the key's hash. Setting an entry copies only the path to it.
  struct Node;
  std::shared_ptr<const Node> root_;
};

}  // namespace tilewright::arith
