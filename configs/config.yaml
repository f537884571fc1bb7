# Tasks and studies come last, so that they can change the defaults of everything before them.
defaults:
  - _self_
  - group: octahedral
  - model: mlp
  - optimizer: adamw
  - trainer: cpu
  - logger: wandb
  - task: inertia
  - study: none
  - override hydra/job_logging: none

seed: 0
batch_size: 128  # in total, over all devices
min_steps_per_epoch: 50  # an epoch repeats a small training set until it has this many batches
augment: false  # move each training sample by a random group element
resume: false  # continue the run that is in the folder, if there is one
callbacks: {}  # name: {_target_: a Lightning callback}

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S_%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S_%f}
  output_subdir: null  # the run writes its config itself, once it knows that the folder is free
  callbacks:
    protect_sweep:
      _target_: eqlayers.experiments.cli.ProtectSweep
  help:
    app_name: eqlayers
    template: |
      Train and study group-equivariant networks.

        eqlayers [GROUP=OPTION ...] [KEY=VALUE ...]   train, or run a study
        eqlayers --multirun seed=0,1,2                one run for each value
        eqlayers task=table task.spec=FILE.yaml       train on your own table
        eqlayers task=images task.file=FILE.npz       train on your own images
        eqlayers task=molecules task.file=FILE.xyz    train a force field
        eqlayers check FILE.yaml                      test its symmetries against its data
        eqlayers predict RUN FILE.csv [-o OUT.csv]    predict with a finished run
        eqlayers resume RUN                           continue an unfinished run

      == Groups ==
      $APP_CONFIG_GROUPS
      == Keys ==
      $CONFIG
      Hydra's own flags: eqlayers --hydra-help
