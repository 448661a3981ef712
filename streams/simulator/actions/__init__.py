"""What accounts do, and the frames that follow from it."""
