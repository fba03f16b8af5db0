"""What a user declares: jobs, configs, search spaces and objectives."""
