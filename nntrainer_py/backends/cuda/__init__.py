"""The CUDA backend, on CuPy. Planning imports `tuning` from here, so nothing is imported before it is needed."""
