# @package _global_
study:
  _target_: eqlayers.experiments.studies.sample_efficiency.run_study
  sizes: [100, 300, 1000]  # training samples, in place of task.train_size
  models: [equivariant, augmented, plain]
  seeds: 3
  # Each run is repeated at these multiples of optimizer.lr, and the lowest validation loss counts.
  lr_factors: [1, 5]

trainer:
  max_epochs: 7
