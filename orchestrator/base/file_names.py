"""The files by which a folder is known as a run or a sweep."""

CONFIG = "config.yaml"
RECORD = "run.json"
MANIFEST = "sweep.json"
# MLflow keeps copies of policies there, which look like runs.
ARTIFACT_STORES = ("mlruns", "mlartifacts")
