"""Networks written as torch modules: the built-in ones, a file each, and the user's own."""
