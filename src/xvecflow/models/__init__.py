"""Networks of every kind behind one interface: `spec` describes one, and `embedder` runs it."""
