"""The host's side of training: all that happens between runs of the compiled programs."""
