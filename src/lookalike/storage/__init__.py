"""What lookalike writes for its users, and reads back."""
