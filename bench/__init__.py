"""Benchmarks, one a file in cases/. docs/internals/performance.md says how they measure."""
