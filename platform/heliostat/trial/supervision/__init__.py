"""The worker's side of an attempt: start its process, serve its requests and store what it leaves."""
