"""Each module here is a benchmark: a docstring, and `run(settings)`, which yields `Result`s."""
