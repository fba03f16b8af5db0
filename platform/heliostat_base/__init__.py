"""What the platform and the methods both need. It imports neither."""
