# Needs the mlflow extra. Credentials belong in MLflow's environment variables, since this config is stored.
_target_: trainer.callbacks.loggers.MLflow
experiment: trainer
run_name: null           # null: the name of the run's folder
tracking_uri: null       # null: MLFLOW_TRACKING_URI, or else MLflow's store in the current folder
artifact_location: null  # for an experiment that is new
log_checkpoint: false    # also upload the best weights
