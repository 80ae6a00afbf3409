"""The mainline Ascend dialect, for the Ascend 950. docs/ascend.md is its guide."""
