"""What lets code that was written for other tools run here: MLflow calls, and Tune's searchers and schedulers."""
