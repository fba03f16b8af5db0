"""One attempt at a trial: its process, its folder, the handle that its job is given, and its supervisor."""
