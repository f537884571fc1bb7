# @package _global_
task:
  _target_: eqlayers.experiments.tasks.coulomb
  group: ${group}
  train_size: 20000
  val_size: 1000
  test_size: 5000
  seed: ${seed}
