"""Execution support: kernel compilation, threads, processes and optional imports."""
