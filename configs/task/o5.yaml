# @package _global_
defaults:
  - override /group: o5

task:
  _target_: eqlayers.experiments.tasks.o5
  group: ${group}
  train_size: 10000
  val_size: 1000
  test_size: 5000
  seed: ${seed}
