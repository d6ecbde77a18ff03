"""Building a backbone from its name, whichever library or layout it comes in."""
