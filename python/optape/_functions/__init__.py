"""Logs and records whole functions: those that are decorated, and those that --hook names."""
