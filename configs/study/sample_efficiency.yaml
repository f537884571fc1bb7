# @package _global_
study:
  _target_: eqlayers.experiments.studies.sample_efficiency.run_study
  sizes: [30, 100, 300, 1000]  # training samples, in place of task.train_size
  models: [equivariant, augmented, plain]
  seeds: 3

trainer:
  max_epochs: 10
