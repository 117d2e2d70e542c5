"""`make soak`: 1,000 rounds of the controller, with commits, kills and server restarts."""

import json
import random
from collections import Counter

import psutil

from tests.support.channels import pin, release_anew
from tests.support.following import controller, eventually, locked, publish, push, serves

ROUNDS = 'applies_total{result="ok"}'


def test_nothing_grows_and_nothing_is_trained_twice(serve, tmp_path):
    workspace, [replica] = serve("vllm")
    publish(workspace, tmp_path)
    lots, version, sizes = random.Random(0), "1.0.0", []
    for life, rounds in enumerate((50, 50, 50, 850)):
        with controller(workspace, interval=0.01) as running:
            process = psutil.Process(running.pid)
            for done in range(25, rounds + 1, 25):
                if lots.random() < 0.5:
                    replica.restart()
                else:
                    pin(workspace, version := lots.choice(sorted({"1.0.0", "1.1.0"} - {version})))
                    push(workspace)
                eventually(lambda done=done: running.metric(ROUNDS) >= done, seconds=300)
                eventually(lambda version=version: serves(replica, version))
                sizes.append((process.memory_info().rss >> 20, process.num_fds()))
            if life < 3:
                release_anew(workspace, f"2.{life}.0", steps=30 + life)
                push(workspace)
                eventually(lambda: running.metric("building"))
                for each in (*process.children(recursive=True), process):
                    each.kill()
    assert locked(workspace, "release/router")["seal"]["version"] == "2.2.0"
    builds = Counter(path.parent.name for path in tmp_path.glob("store/lists/builds/*/*"))
    print("MiB and open files:", json.dumps(sizes[6:]), "builds:", len(builds))
    assert set(builds.values()) == {1}
    early, late = sizes[10:18], sizes[-8:]
    assert max(memory for memory, _ in late) <= 1.1 * max(memory for memory, _ in early)
    assert max(files for _, files in sizes) <= min(files for _, files in sizes) + 20
