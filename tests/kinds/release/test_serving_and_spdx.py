import json
from hashlib import sha256

from spdx_python_model import v3_0_1 as spdx

from tests.support.releases import RELEASE, verify

PROMPT = "Route this ticket for Acme."


def prompted(workspace, system):
    def row(n):
        turns = [("system", system(n)), ("user", f"ticket {n}"), ("assistant", "billing")]
        return json.dumps(
            {"messages": [{"role": r, "content": c} for r, c in turns], "tools": TOOLS}
        )

    workspace.write("data/chats.jsonl", "\n".join(map(row, range(20))))
    workspace.declare("dataset/chats", {"source": "data/chats.jsonl"})
    workspace.edit("adapter/router", {"train.dataset": "chats", "gates": []})
    workspace.remove("gate/quality")
    workspace.edit(RELEASE, {"ungated": True})
    workspace.apply()


TOOLS = [{"type": "function", "function": {"name": "escalate", "parameters": {"type": "object"}}}]


def serving(workspace, version="1.0.0"):
    return json.loads((workspace / f"dist/router/{version}/serving.json").read_text())


def test_the_prompt_is_a_digest_until_it_is_disclosed(declared):
    prompted(declared, lambda _: PROMPT)
    said = serving(declared)
    assert said["systemPrompt"] == {"digest": f"sha256:{sha256(PROMPT.encode()).hexdigest()}"}
    assert all([said["stopTokens"], said["chatTemplate"]["digest"], said["tools"]["digest"]])
    files = [path.read_bytes() for path in (declared / "dist").rglob("*") if path.is_file()]
    assert not any(PROMPT.encode() in data or b"escalate" in data for data in files)
    declared.edit(RELEASE, {"disclosePrompt": True})
    declared.apply()
    assert serving(declared) == said
    declared.edit(RELEASE, {"version": "1.0.1"})
    declared.apply()
    told = serving(declared, "1.0.1")
    assert (told["systemPrompt"]["text"], told["tools"]["tools"][0]["function"]["name"]) == (
        PROMPT,
        "escalate",
    )


def test_a_prompt_that_the_rows_do_not_share_is_left_out(declared):
    prompted(declared, lambda n: f"Route it for customer {n}.")
    assert serving(declared).keys() & {"systemPrompt", "tools"} == {"tools"}


def test_spdx_reads_back_with_the_facts_of_the_cyclonedx_bom(applied):
    applied.edit("dataset/tickets", {"license": "mit"})
    applied.edit(RELEASE, {"spdx": True})
    assert "sealed without bom.spdx.json" in applied.ok("plan").text
    applied.edit(RELEASE, {"version": "1.0.1"})
    applied.apply()
    release, read = applied / "dist/router/1.0.1", spdx.SHACLObjectSet()
    assert "bom.spdx.json" in verify(applied, release).json["files"]
    with (release / "bom.spdx.json").open("rb") as file:
        spdx.JSONLDDeserializer().read(file, read)
    spdx.JSONLDSerializer().serialize_data(read)  # This refuses a missing property of the model.
    models, datasets = (
        list(read.foreach_type(t)) for t in (spdx.ai_AIPackage, spdx.dataset_DatasetPackage)
    )
    relationships = list(read.foreach_type(spdx.Relationship))

    def related(element, kind):
        return [
            r.to[0]
            for r in relationships
            if r.from_ is element and r.relationshipType.endswith(kind)
        ]

    for each in (*models, *datasets):  # What the two profiles require in prose.
        assert all([each.releaseTime, each.software_downloadLocation, each.software_primaryPurpose])
        assert (
            len(related(each, "hasDeclaredLicense"))
            == len(related(each, "hasConcludedLicense"))
            == 1
        )
    assert all(each.suppliedBy and each.software_packageVersion for each in models)
    assert all(
        each.builtTime and each.originatedBy and each.dataset_datasetType for each in datasets
    )
    [adapter] = (each for each in models if each.name == "router")
    bom = json.loads((release / "bom.cdx.json").read_text())
    assert (
        adapter.verifiedUsing[0].hashValue == bom["metadata"]["component"]["hashes"][0]["content"]
    )
    [data] = related(adapter, "trainedOn")
    assert related(data, "hasDeclaredLicense")[0].simplelicensing_licenseExpression == "MIT"
