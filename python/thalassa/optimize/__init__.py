"""`thalassa optimize`: converts a model, verifies and times each format, and keeps the best.

Each candidate is verified and timed through a real server, so what is judged is what will serve.
"""
