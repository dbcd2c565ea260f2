import os
import subprocess
import sys

import mypkg as wb


def test_a_cached_kernel_follows_a_change_in_another_file(tmp_path):
    head = "from mypkg.core.kernels import kernel\n"
    (tmp_path / "outer.py").write_text(head + "from inner import scale\n@kernel\ndef twice(n): return 2 * scale(n)")
    command = [sys.executable, "-B", "-c", "from outer import twice; print(twice(1), len(twice.stats.cache_hits))"]
    environment = os.environ | {"PYTHONPATH": os.path.dirname(wb.__path__[0])}
    seen = []
    for factor in (3, 3, 50):
        (tmp_path / "inner.py").write_text(head + f"BY = {factor}\n@kernel\ndef scale(n): return BY * n")
        seen.append(subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split())
    assert seen == [["6", "0"], ["6", "1"], ["100", "0"]]


def test_constants_in_calls_do_not_compile_a_kernel_again(tmp_path):
    (tmp_path / "calls.py").write_text(
        "from mypkg.core.kernels import kernel\n"
        "@kernel\ndef step(n, by, up): return n + by if up else n - by\n"
        "@kernel\ndef walk(n): return step(step(step(n, 5, True), 2, False), n, n > 0)"
    )
    command = [sys.executable, "-B", "-c", "from calls import step, walk; print(walk(10), len(step.signatures))"]
    environment = os.environ | {"PYTHONPATH": os.path.dirname(wb.__path__[0]), "NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split() == ["23", "1"]
