#!/usr/bin/env python3
"""Reports file-local C++ names that two files of one folder share.

A release build compiles each folder as one unit. There two such definitions clash, or worse, overload each other.
"""

import collections
import re
import sys
from collections.abc import Iterator
from pathlib import Path

_RAW_STRING = re.compile(r'R"(\w*)\(.*?\)\1"', re.DOTALL)
_ANONYMOUS_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.DOTALL | re.MULTILINE)
# clang-format starts a declaration in the first column. An alias may be repeated, so those are left to the compiler.
_DECLARATION = re.compile(r"^(?!template|using|namespace|static_assert|[A-Z_]+\()[\w\[].*", re.MULTILINE)
_BRACKETS = re.compile(r"<[^<>]*>|\[\[.*?\]\]")
_NAME = re.compile(r"^(?:class|struct|enum class|enum) (\w+)|(?<![:\w])(\w+)(?:[({\[;]| =)")


def local_names(source: str) -> Iterator[str]:
    for body in _ANONYMOUS_NAMESPACE.findall(_RAW_STRING.sub('""', source)):
        for line in _DECLARATION.findall(body):
            while _BRACKETS.search(line):
                line = _BRACKETS.sub("", line)
            if name := _NAME.search(line):
                yield name[1] or name[2]


def main() -> int:
    root = Path(__file__).resolve().parent.parent
    owners = collections.defaultdict(set)
    for path in [*root.glob("src/**/*.cpp"), *root.glob("tests/cpp/*/*_test.cpp")]:
        for name in local_names(path.read_text()):
            owners[path.parent.relative_to(root), name].add(path.name)
    clashes = {key: files for key, files in owners.items() if len(files) > 1}
    for (folder, name), files in sorted(clashes.items()):
        print(f"{folder}: `{name}` is file-local in {' and '.join(sorted(files))}; rename one, or share it in a header")
    return 1 if clashes else 0


if __name__ == "__main__":
    sys.exit(main())
