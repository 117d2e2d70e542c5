"""What is particular to SkyPilot, against a stand-in."""

from tests.support.servers import S3_PASSWORD

PIN = ("--target", "environment/default")


def test_the_task_asks_for_what_the_workspace_does_and_holds_no_secret(on_skypilot):
    wanted = {"accelerators": "L4", "spot": True, "maxPricePerHour": 1.5, "infra": "aws"}
    on_skypilot.configure(setup=["export READY=yes", "echo ready: $READY"], **wanted)
    assert "ready: yes" in on_skypilot.apply(*PIN).err
    [job] = on_skypilot.sky.jobs.values()
    assert job.settings == {
        "infra": "aws",
        "accelerators": "L4:1",
        "use_spot": True,
        "max_hourly_cost": 1.5,
        "image_id": "docker:registry.invalid/worker",
        "job_recovery": {"recover_on_exit_codes": [143]},
    }
    assert S3_PASSWORD not in job.script


def test_a_secret_that_is_not_set_is_named_before_a_machine_is_rented(on_skypilot):
    on_skypilot.configure(secrets=["WANDB_TOKEN_OF_NOBODY"])
    assert "WANDB_TOKEN_OF_NOBODY is not set" in on_skypilot.apply(expect=1).err
    assert on_skypilot.sky.jobs == {}


def test_a_worker_without_the_store_fails_with_its_log(on_skypilot):
    on_skypilot.configure(secrets=[])
    result = on_skypilot.apply(*PIN, expect=1)
    assert "no credentials for s3://" in result.err
    assert "sky jobs logs 1" in result.json["errors"][0]["remedy"]
