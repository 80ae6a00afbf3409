# Shared by the scripts in this folder, which source it from the root of the checkout.
# Packages are installed without bytecode, which is quicker as long as the first import may write it.
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
status=0
build_tools=(cmake ninja scikit-build-core nanobind cmeel-fmt)

make_environment() {
  [ -x "$1/bin/pip" ] || "${PYTHON:-python3}" -m venv "$1"
}

# Runs a command up to its first failure, prints how long it took, and leaves a failure in `status`.
stage() {
  local TIMEFORMAT="== $1 took %0R s, and %0U + %0S s of CPU time" result
  echo "== $1"
  # The shell ignores `set -e` inside a condition, so the result cannot be tested with `||`.
  set +e
  time (set -e; "$@")
  result=$?
  set -e
  if [ $result != 0 ]; then
    echo "== $1 FAILED"
    status=1
  fi
}
