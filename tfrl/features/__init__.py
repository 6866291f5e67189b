"""Optional parts of an agent. Each has a folder, and enters through `Feature`."""
