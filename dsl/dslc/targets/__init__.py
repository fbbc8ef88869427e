"""How each kind of processor tiles, vectorises and shares out a kernel."""
