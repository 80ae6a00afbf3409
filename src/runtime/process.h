// Running another program, without a shell.
#pragma once

#include <string>
#include <vector>

namespace tilewright::runtime {

struct Outcome {
  bool succeeded = false;
  std::string output;  // Standard output and standard error together.
};

// `command[0]` is a path. The program gets no input.
Outcome run_process(const std::vector<std::string>& command);

// The path of an executable file, looked for in PATH unless the name has a slash. Empty if there is none.
std::string find_program(const std::string& name);

// Where a compiler's files lie. Throws a DeviceError if none can be made.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string file(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

}  // namespace tilewright::runtime
