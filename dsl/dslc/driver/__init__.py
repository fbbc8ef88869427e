"""What the command and the Python API share: from what the user names to programs that run."""
