# @package _global_
study:
  _target_: eqlayers.experiments.studies.init.run_study
  # auto is the model as it builds itself.
  schemes: [auto, kaiming_uniform, kaiming_normal, xavier_uniform, xavier_normal, orthogonal]
  depth: 8  # hidden layers, whose widths repeat model.hidden; null keeps the model's
  draws: 32  # networks to measure, per scheme
  seeds: 3  # networks to train, per scheme
  max_drift: 10  # stable: moments change by at most this factor across the hidden layers
  max_mismatch: 1.4  # as predicted: moments leave the prediction by at most this factor per layer

trainer:
  max_epochs: 4
  limit_train_batches: 30
