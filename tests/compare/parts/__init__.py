"""Each part has `run(setting)`, which measures and prints, and a summary for `--help`."""
