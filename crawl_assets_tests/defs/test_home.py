import subprocess
import sys

OPEN_INSTANCE_SCRIPT = """
import sys
from crawl_assets.defs.dagster_home import prepare_dagster_home, open_instance
import dagster._core.storage.sqlite_storage
print(flush=True)
input()
open_instance(prepare_dagster_home()).add_dynamic_partitions("site", sys.argv[1:])
"""


def test_concurrent_commands_create_one_instance(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    commands = [
        subprocess.Popen([sys.executable, "-c", OPEN_INSTANCE_SCRIPT, name], cwd=tmp_path, **pipes) for name in "abc"
    ]
    for command in commands:
        command.stdout.readline()
    for command in commands:
        print(file=command.stdin, flush=True)

    assert [command.communicate(timeout=100)[1] for command in commands] == ["", "", ""]
