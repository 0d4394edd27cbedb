"""Primitives for compiled kernels: SIMD intrinsics, tiles, exp and log, and the thread pool."""
