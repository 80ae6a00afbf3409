"""The operators' kernels for the Ascend 950. Importing this registers them.

Each vector core takes tiles in turn. A tile goes through UB in two versions, so that the next one loads and the last
one leaves while threads compute on it. The arithmetic is the portable kernels', and so are the parameters.
"""

from tilewright.ops._ascend import _casts, _layers  # noqa: F401
