"""The server process: it has workers compile each part when it is called, and links the object with JITLink."""
