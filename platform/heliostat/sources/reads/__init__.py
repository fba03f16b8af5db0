"""The record of what an attempt read, and the check that it still holds."""
