"""C loops, compiled once per instruction set, and the Cython that exposes them."""
