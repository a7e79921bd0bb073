"""How right the shipped models are."""
