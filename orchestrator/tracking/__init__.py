"""Hands a run's metrics to its loggers, each in a process of its own."""
