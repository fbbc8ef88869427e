"""What the engines share: recorded programs, their memory, and the cache of machine code."""
