"""Runs one instance of a Python model for the server. protocol.py describes their messages."""
