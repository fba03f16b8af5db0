"""What a study runs on: the snapshot of a project, and the choice of its files."""
