"""What crosses between machines, and the arithmetic that both ends must agree on."""
