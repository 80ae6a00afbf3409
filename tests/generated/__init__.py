"""Random valid programs, run in every place and compared. `tests/fuzz.py` is the command line."""
