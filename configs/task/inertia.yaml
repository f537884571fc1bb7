# @package _global_
task:
  _target_: eqlayers.experiments.tasks.inertia
  group: ${group}
  train_size: 10000
  val_size: 1000
  test_size: 5000
  seed: ${seed}
