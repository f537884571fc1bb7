_target_: eqlayers.experiments.loggers.wandb_logger
mode: offline  # online needs an account
project: eqlayers
entity: null
name: null
