hydra:
  run:
    dir: interrupted
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}
    subdir: ${hydra.job.num}
  launcher:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  sweeper:
    _target_: hydra._internal.core_plugins.basic_sweeper.BasicSweeper
    max_batch_size: null
    params: null
  help:
    app_name: ${hydra.job.name}
    header: 'Train a detector: yolight train anchors=face data.root=FOLDER

      Sweep: yolight train -m lr=1e-3,1e-4


      Choices (group=name):

      $APP_CONFIG_GROUPS

      '
    footer: 'Powered by Hydra (https://hydra.cc)

      Use --hydra-help to view Hydra specific help

      '
    template: '${hydra.help.header}

      Keys and their defaults (change one with key=value):


      $CONFIG

      '
  hydra_help:
    template: 'Hydra (${hydra.runtime.version})

      See https://hydra.cc for more info.


      == Flags ==

      $FLAGS_HELP


      == Configuration groups ==

      Compose your configuration from those groups (For example, append hydra/job_logging=disabled
      to command line)


      $HYDRA_CONFIG_GROUPS


      Use ''--cfg hydra'' to Show the Hydra config.

      '
    hydra_help: ???
  hydra_logging:
    version: 1
    root: null
    disable_existing_loggers: false
  job_logging:
    version: 1
    root: null
    disable_existing_loggers: false
  env: {}
  mode: RUN
  searchpath: []
  callbacks: {}
  output_subdir: .hydra
  overrides:
    hydra:
    - hydra.run.dir='interrupted'
    - hydra.mode=RUN
    task:
    - data.root='data'
    - image_size=96
    - batch_size=8
    - trainer.accelerator=cpu
    - trainer.precision=32-true
    - model.stem=[8,8]
    - model.widths=[8]
    - model.blocks=[1]
    - model.mix=[8,8]
    - model.predict=[8]
    - anchors.spans=[8,16]
    - epochs=8
    - validations=4
    - out='interrupted'
    - out='interrupted'
  job:
    name: app
    chdir: null
    override_dirname: anchors.spans=[8,16],batch_size=8,data.root='data',epochs=8,image_size=96,model.blocks=[1],model.mix=[8,8],model.predict=[8],model.stem=[8,8],model.widths=[8],out='interrupted',out='interrupted',trainer.accelerator=cpu,trainer.precision=32-true,validations=4
    id: ???
    num: ???
    config_name: train
    env_set: {}
    env_copy: []
    config:
      override_dirname:
        kv_sep: '='
        item_sep: ','
        exclude_keys: []
  runtime:
    version: 1.3.8
    version_base: '1.3'
    cwd: /home/me/project
    config_sources:
    - path: hydra.conf
      schema: pkg
      provider: hydra
    - path: /home/me/yolight/conf
      schema: file
      provider: main
    - path: ''
      schema: structured
      provider: schema
    output_dir: /home/me/project/interrupted
    choices:
      experiment: null
      trainer: default
      model: yolo
      anchors: general
      data: demo
      hydra/env: default
      hydra/callbacks: null
      hydra/job_logging: none
      hydra/hydra_logging: none
      hydra/hydra_help: default
      hydra/help: default
      hydra/sweeper: basic
      hydra/launcher: basic
      hydra/output: default
  verbose: false
