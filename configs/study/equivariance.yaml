# @package _global_
study:
  _target_: eqlayers.experiments.studies.equivariance.run_study
  groups: [cyclic, dihedral, symmetric, icosahedral, o3, o5]  # for the layer types, beside the task's own
  depths: [1, 2, 4, 8, 16]  # hidden layers, whose widths repeat model.hidden; null skips this part
  storages: [coefficients, dense]
  dtypes: [float32, float64]  # and bfloat16
  tolerance: {float64: 1.0e-10, float32: 1.0e-4, bfloat16: 0.125}
  seeds: 3
  every_n_steps: 40

trainer:
  max_epochs: 4
