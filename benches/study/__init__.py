"""The measurements of `scripts/bench`. Each part starts its own servers and returns rows."""
