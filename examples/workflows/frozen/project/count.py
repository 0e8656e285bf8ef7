"""count.py TEXT WORDS: how many words of the text are in the list."""

import json
import os
import sys
from pathlib import Path

known = set(Path(sys.argv[2]).read_text().split())
count = sum(word in known for word in Path(sys.argv[1]).read_text().split())
Path(os.environ["SCAVENGE_OUTPUT"], "result.json").write_text(json.dumps({"known": count}))
