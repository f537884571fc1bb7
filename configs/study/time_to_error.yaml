# @package _global_
defaults:
  - override /optimizer: adam

study:
  _target_: eqlayers.experiments.studies.time_to_error.run_study
  rates: [1.0e-4, 3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]  # each constant, in place of optimizer.lr
  baselines: [augmented, plain]
  seeds: 3
  points: 10  # of each curve

trainer:
  max_steps: 1000  # of the equivariant model; the baselines get the same CPU time
  gradient_clip_val: null
