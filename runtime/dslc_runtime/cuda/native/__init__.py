"""What the words of `language` compile to, and the compiler. Only a cache miss imports this."""
