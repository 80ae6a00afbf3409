#include "runtime/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "ir/diagnostic.h"
#include "support/environment.h"

namespace tilewright::runtime {
namespace {

bool is_executable(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && access(path.c_str(), X_OK) == 0;
}

Outcome failure(int error) { return {false, std::generic_category().message(error)}; }

std::string read_from_start(int file) {
  std::string text;
  std::array<char, 4096> piece{};
  for (ssize_t count = 0; (count = pread(file, piece.data(), piece.size(), static_cast<off_t>(text.size()))) > 0;) {
    text.append(piece.data(), count);
  }
  return text;
}

}  // namespace

Outcome run_process(const std::vector<std::string>& command) {
  // A pipe would stay open for as long as any process that another thread forks meanwhile.
  const int output = memfd_create("tilewright-output", MFD_CLOEXEC);
  if (output < 0) return failure(errno);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  std::vector<std::string> words = command;
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);

  // If the host ignores SIGCHLD, the wait still lasts until the end but finds no status. That counts as success,
  // and the caller finds out from what the program left behind.
  int status = 0;
  while (error == 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  Outcome outcome = error == 0 ? Outcome{status == 0, read_from_start(output)} : failure(error);
  close(output);
  return outcome;
}

std::string find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return is_executable(name) ? name : "";
  const std::string folders = environment_text("PATH") + ":";
  for (size_t start = 0, end = 0; (end = folders.find(':', start)) != std::string::npos; start = end + 1) {
    std::string path = folders.substr(start, end - start) + "/" + name;
    if (end > start && is_executable(path)) return path;
  }
  return "";
}

TemporaryFolder::TemporaryFolder() {
  for (const std::string& parent : {environment_text("TMPDIR"), std::string("/tmp")}) {
    path_ = parent + "/tilewright-XXXXXX";
    if (!parent.empty() && mkdtemp(path_.data()) != nullptr) return;
  }
  throw ir::DeviceError({}, "there is no temporary folder to compile in").hint("set TMPDIR to a writable folder");
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace tilewright::runtime
