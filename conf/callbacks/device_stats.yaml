# Logs CPU or GPU utilisation and memory.
device_stats:
  _target_: pytorch_lightning.callbacks.DeviceStatsMonitor
