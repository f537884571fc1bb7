# @package _global_
study:
  _target_: eqlayers.experiments.studies.storage.run_study
  seeds: 3
  every_n_steps: 80  # between measurements of the distance from equivariance
  rounds: 60  # of timing; each runs a few steps of every model

trainer:
  max_epochs: 10
