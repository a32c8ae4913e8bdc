# Requires the mlflow extra. Further keys are arguments of Lightning's MLFlowLogger.
mlflow:
  _target_: yolight.training.loggers.MLFlowLogger
  tracking_uri: ${oc.env:MLFLOW_TRACKING_URI,'sqlite:///outputs/mlflow.db'}
  experiment_name: yolight
  run_name: ${out}
