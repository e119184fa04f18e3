"""Results and details, in lighteval's formats."""
