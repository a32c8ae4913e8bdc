# Shared by every command: Hydra logs nothing, and writes files only if the command enables them.
defaults:
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  run:
    dir: .
  output_subdir: null
