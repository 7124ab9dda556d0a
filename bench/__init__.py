"""Benchmarks, one a file in cases/. docs/development.md says how they measure."""
