# Requires the wandb extra. Further keys are arguments of Lightning's WandbLogger.
wandb:
  _target_: pytorch_lightning.loggers.WandbLogger
  save_dir: ${out}
  project: yolight
  name: ${out}
  offline: false
