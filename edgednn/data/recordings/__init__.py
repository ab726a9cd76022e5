"""Sound and sensor logs: from users' files to recordings, and from those to a model's windows."""
