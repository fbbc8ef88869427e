"""What a compiled model needs to run. An emitted project carries a copy of it."""

VERSION = "0.1.0"
