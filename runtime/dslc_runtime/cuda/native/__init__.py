"""What `language` compiles to, and the compiler. Only a cache miss imports this."""
