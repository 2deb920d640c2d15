"""Spark's servers on loopback, started from the pyspark package."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parent.parent
LIBRARIES = Path(sysconfig.get_path("purelib"))


def spark_home():
    return Path(find_spec("pyspark").origin).parent


def environment(**more):
    """For a new process, which must not take itself for a part of this one's session."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYSPARK", "SPARK"))}
    inherited.pop("PYTHONPATH", None)
    return inherited | {"SPARK_LOCAL_IP": "127.0.0.1"} | {k: str(v) for k, v in more.items()}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def python_without(folder, *names):
    """A Python that borrows the installed libraries, except shardfit and `names`."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for entry in LIBRARIES.iterdir():
        if not any(name in entry.name for name in ("shardfit", *names)):
            (packages / entry.name).symlink_to(entry)
    return folder / "bin" / "python"


@contextlib.contextmanager
def server(script, *arguments, folder, port, **variables):
    """Run one of Spark's scripts until the block ends, and wait for it to listen."""
    folder.mkdir(exist_ok=True)
    with open(folder / "log", "wb") as log:
        process = subprocess.Popen(
            [spark_home() / "bin" / script, *map(str, arguments)],
            env=environment(SPARK_HOME=spark_home(), SPARK_LOCAL_DIRS=folder, **variables),
            cwd=folder,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        for _ in range(1200):
            with socket.socket() as probe:
                if process.poll() is not None or not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.1)
        assert process.poll() is None, (folder / "log").read_text()
        yield process
    finally:
        kill(process)


def kill(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def run_cases(path):
    """Run a file of tests in a process of its own, since a process has only one kind of session."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", path]
    done = subprocess.run(command, env=environment(), cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
