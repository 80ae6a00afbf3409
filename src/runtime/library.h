#pragma once

#include <string>

namespace tilewright::runtime {

// A shared library, loaded from memory so that neither a read-only cache nor a temporary folder mounted noexec
// matters. Throws DeviceErrors.
class Library {
 public:
  explicit Library(const std::string& bytes);
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library();

  void* find(const std::string& symbol) const;

 private:
  void* handle_ = nullptr;
};

}  // namespace tilewright::runtime
