"""Support for JIT kernels: the compiler, its cache, the pixel layout and integer arithmetic."""
