"""Loading a network, and choosing the device on which it runs."""
