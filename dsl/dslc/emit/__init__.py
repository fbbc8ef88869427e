"""Generated source, and the stand-alone project around it."""
