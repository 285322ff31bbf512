import subprocess
import sys
from pathlib import Path

SOAK_SCRIPT = Path(__file__).parents[2] / "benchmarks/soak.py"


def test_short_soak_run_on_s3(s3_endpoint, monkeypatch):
    monkeypatch.setenv("CRAWL_TEST_S3", s3_endpoint)
    command = [sys.executable, SOAK_SCRIPT, "s3", "--kills", "2", "--seed", "4"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "all equal to an uninterrupted crawl" in result.stdout, result.stderr
