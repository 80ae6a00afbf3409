// Running another program, without a shell.
#pragma once

#include <string>
#include <vector>

namespace tilewright::cpu {

struct Outcome {
  bool succeeded = false;
  std::string output;  // Standard output and standard error together.
};

// `command[0]` is a path. The program gets no input.
Outcome run_process(const std::vector<std::string>& command);

// The path of an executable file, looked for in PATH unless the name has a slash. Empty if there is none.
std::string find_program(const std::string& name);

}  // namespace tilewright::cpu
