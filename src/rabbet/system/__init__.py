"""What any program needs of the system: errors, files, arguments, ELF and archives. No LLVM here."""

import os

PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
