"""What every Python that an attempt starts loads first. The folder is on their path, so it holds nothing else."""
