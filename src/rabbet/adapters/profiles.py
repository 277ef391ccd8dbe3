"""Whether a link has anything to do with profiles. Every command asks, so this loads nothing of `layout/`."""

import os


def wants_profile() -> bool:
    return bool(os.environ.get("RABBET_TUNE") or os.environ.get("RABBET_USE_PROFILE"))
