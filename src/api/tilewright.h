// Tilewright without Python: compiles a program from its text, and launches it. This is the one installed header.
//
// Failures are std::exceptions, whose `what()` is the message that Python would show.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace tilewright {

// Memory that the caller owns.
struct Tensor {
  void* data = nullptr;
  std::string dtype;  // As the language names it: "float32", "bfloat16".
  std::vector<int64_t> shape;
  std::vector<int64_t> strides = {};  // In elements. None means dense and row-major.
  std::optional<int> gpu = {};        // The device that holds it, unless the host does.
};

// `nullptr` stands for a parameter that the kernel never uses.
using Argument = std::variant<std::nullptr_t, int64_t, double, Tensor>;

// Copies share what has been compiled. Any number of threads may use one at once.
class Kernel {
 public:
  // `program` is what `get_host_source()` returns in Python, and `target` is as there. An invalid program throws.
  explicit Kernel(std::string_view program, std::string_view target = "auto");
  // Moving copies too, so a kernel is never empty.
  Kernel(const Kernel&) = default;
  Kernel& operator=(const Kernel&) = default;

  std::string source() const;  // The generated CUDA C++ or C.
  void compile() const;        // Makes machine code now. Otherwise the first launch does.

  // Runs where the tensors are, after checking them. Outputs and scratch tensors are passed too, in the order of the
  // program's parameters. On a GPU it starts on `stream`, a cudaStream_t, and does not wait.
  void launch(const std::vector<Argument>& arguments, void* stream = nullptr) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tilewright
