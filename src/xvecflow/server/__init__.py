"""`xvecflow serve`: a system's answers over HTTP, and a page that asks for them."""
