"""Calls from Python to native code and back, over ctypes."""
