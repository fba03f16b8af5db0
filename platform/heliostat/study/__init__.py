"""Plan a study and run it through an executor."""
