"""The content-addressed cache. It is disposable, but never misread."""
