"""Pure cryptographic functions. Every secret comes from the operating system, never from a seed."""
