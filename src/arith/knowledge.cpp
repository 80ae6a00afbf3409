#include "arith/knowledge.h"

namespace tilewright::arith {

struct Knowledge::Node {
  struct Entry {
    ir::Expr key;
    Fact fact;
  };

  uint64_t hash = 0;
  std::shared_ptr<const Entry> entry;
  std::shared_ptr<const Node> even;
  std::shared_ptr<const Node> odd;
};

const Fact* Knowledge::find(const ir::Expr& key) const {
  const uint64_t hash = key->hash;
  uint64_t bits = hash;
  for (const Node* node = root_.get(); node != nullptr; bits /= 2) {
    if (node->hash == hash && ir::same(node->entry->key, key)) return &node->entry->fact;
    node = bits % 2 == 0 ? node->even.get() : node->odd.get();
  }
  return nullptr;
}

Fact Knowledge::get(const ir::Expr& key) const {
  const Fact* fact = find(key);
  return fact != nullptr ? *fact : Fact{};
}

void Knowledge::set(const ir::Expr& key, Fact fact) {
  std::shared_ptr<const Node>* link = &root_;
  for (uint64_t bits = key->hash;; bits /= 2) {
    const auto node = *link ? std::make_shared<Node>(**link) : std::make_shared<Node>();
    *link = node;
    if (!node->entry || (node->hash == key->hash && ir::same(node->entry->key, key))) {
      node->hash = key->hash;
      node->entry = std::make_shared<const Node::Entry>(Node::Entry{key, std::move(fact)});
      return;
    }
    link = bits % 2 == 0 ? &node->even : &node->odd;
  }
}

}  // namespace tilewright::arith
