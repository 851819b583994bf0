"""What runs inside one job, around its library call."""
