"""The hosts of the MCM paper: mean-teacher methods that train on a memory of recent frames."""
