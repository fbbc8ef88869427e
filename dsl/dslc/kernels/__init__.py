"""The kernel IR, and lowering to it. It says what each kernel computes; targets say how."""
