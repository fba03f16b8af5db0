"""The attempt's own process: the fork server, the job's script and the `Trial` that it is given."""
