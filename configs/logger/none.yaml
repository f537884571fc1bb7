# No logger. The config, the checkpoint and metrics.json are still written.
{}
