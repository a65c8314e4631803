"""The functions behind `orchestrator.run`, `load_policy` and `parallel_env`."""
