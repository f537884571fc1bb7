_target_: eqlayers.experiments.loggers.WholeRowsLogger
name: logs
