"""The same repository and requests, for the real Triton and for Thalassa.

A test module defines `add_models(repository)` and uses the `pair` fixture. All modules share one
pair of servers, so model names are unique across them.
"""
