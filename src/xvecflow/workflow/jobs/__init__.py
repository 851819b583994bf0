"""How a job starts, and what runs around its library call: arguments, logging and timing."""
