"""Detection networks, their losses and weights files."""
