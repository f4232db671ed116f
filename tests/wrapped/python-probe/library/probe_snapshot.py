"""A library that notes what it can see of the machine that wraps it."""

import os
import sys
import time

time.sleep(0.001)
IMPORTED_AT = time.time()
PLATFORM = sys.platform
FOLDERS = [folder for folder in ("/etc", "/home", "/usr") if os.path.isdir(f"{folder}/.")]
