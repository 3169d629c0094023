"""The three formats, their conversions, and the rules for batches, capacity and failure."""
