"""HTTP, server-sent events and gRPC, byte by byte."""
