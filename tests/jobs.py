"""Files of prompts, and jobs in processes of their own."""

import gzip
import json
import time


def write_prompts(path, count):
    path.write_text("".join(json.dumps({"id": f"p{n}", "prompt": f"prompt {n}"}) + "\n" for n in range(count)))
    return path


def read_bytes(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def results_in(path, *, stamps=False):
    rows = [json.loads(line) for line in read_bytes(path).splitlines()]
    return rows if stamps else [{name: value for name, value in row.items() if name != "job"} for row in rows]


def wait_for_output(process, path, size=1):
    while not (path.exists() and path.stat().st_size >= size):
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)
