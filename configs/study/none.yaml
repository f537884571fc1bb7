# No study: one training run. A study names a function of (cfg, run, **its options).
_target_: eqlayers.experiments.training.train
