"""Worker processes, where all that can abort is done."""
