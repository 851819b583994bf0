"""What runs inside a job, around its library call: arguments, logging and timing."""
