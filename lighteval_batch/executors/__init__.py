"""Executors start the stages and report on them."""

# Before pyarrow, which would load the system's C++ library, one too old for conda's torch.
import numpy  # noqa: F401
