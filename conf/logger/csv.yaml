# Writes csv/version_N/metrics.csv in the run directory. Each resume starts a new N.
csv:
  _target_: pytorch_lightning.loggers.CSVLogger
  save_dir: ${out}
  name: csv
