"""The compiled training loop: numba and LLVM code whose results equal those of the Python loop."""
