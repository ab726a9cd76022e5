"""Getting a compiled model onto a board."""
