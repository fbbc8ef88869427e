"""Files on disk: whole or absent, and tensors as safetensors."""
