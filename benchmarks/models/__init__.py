"""Whole jobs, as a user would run them, beside torchvision's RAFT-small."""
