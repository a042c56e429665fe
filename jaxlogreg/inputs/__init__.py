"""Arrays, frames, labels and streams, checked once and turned into rows."""
