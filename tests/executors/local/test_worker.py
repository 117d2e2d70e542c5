"""What a worker in a process of its own is sent."""

import json

from ruamel.yaml import YAML


def test_the_first_apply_of_manifests_in_yaml_reaches_a_worker(declared):
    for file in declared.root.glob("manifests/*.yaml"):
        YAML().dump(json.loads(file.read_text()), file)
    applying = declared.spawn("apply", "--auto-approve", "--target", "adapter/router")
    _, log = applying.communicate()
    assert applying.returncode == 0, log
