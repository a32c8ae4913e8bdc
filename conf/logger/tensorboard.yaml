# ${out} is the run directory. Further keys are arguments of Lightning's TensorBoardLogger.
tensorboard:
  _target_: yolight.training.loggers.create_tensorboard_logger
  save_dir: ${out}
