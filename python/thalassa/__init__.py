"""The Python side of Thalassa: the worker that runs models, and a helper that tests them."""
