"""Debug info that does not change a part's key: stand-ins for lines, and types that are described once."""
