"""What would otherwise need a script: filters, samples, prompts and the Hub's splits."""

import pytest

from tests.records.reading import delimited, exchange, jsonl, problems, read, save

ADDRESS = "dataset/rows"
REVIEWS = [
    {"prompt": "a", "completion": "!", "lang": "en", "stars": 5, "day": "2024-03-01", "ok": True},
    {"prompt": "b", "completion": "!", "lang": "fr", "stars": 4.0, "day": "2023-12-31", "ok": True},
    {"prompt": "c", "completion": "!", "lang": "en", "stars": 10, "day": "", "ok": False},
    {"prompt": "d", "completion": "!", "lang": "de", "stars": "", "day": "2024-01-01", "ok": False},
]


@pytest.fixture(params=["jsonl", "csv"])
def reviews(request, tmp_path):
    table = delimited([list(REVIEWS[0]), *(list(row.values()) for row in REVIEWS)])
    text = table if request.param == "csv" else jsonl(*REVIEWS)
    return save(tmp_path / f"reviews.{request.param}", text)


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ({"lang": "en"}, "ac"),
        ({"Lang": ["fr", "de"]}, "bd"),
        ({"lang": {"not": ["en", "de"]}}, "b"),
        ({"stars": 4}, "b"),
        ({"stars": {"min": 5}}, "ac"),
        ({"stars": {"max": 5}, "lang": "en"}, "a"),
        ({"day": {"min": "2024-01-01"}}, "ad"),
        ({"ok": "true"}, "ab"),
    ],
)
def test_where_keeps_the_same_rows_in_every_format(reviews, where, kept):
    assert read(reviews, where=where).records == [exchange(prompt, "!") for prompt in kept]


def test_a_bound_on_what_is_no_number_names_the_row(reviews):
    assert "is not a number" in problems(reviews, where={"lang": {"min": 1}})[0].message


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("where: {lagn: en}", "`lang`"),
        ("where: {lang: EN}", "leaves no row"),
        ("promptTemplate: '{promt}?'", "`prompt`"),
        ("promptTemplate: ['{prompt} {lagn}', '{prompt} {lang}']", "`lang`"),
        ("promptTemplate: '{prompt'", "no partner"),
        ("columns: {reasoning: lagn}", "`lang`"),
        ("take: 0", "not a number of rows"),
        ("split: test", "only a bare Hub dataset"),
    ],
)
def test_a_mistake_is_an_error_at_its_line(workspace, setting, said):
    workspace.write("rows.jsonl", jsonl(*REVIEWS))
    head = "apiVersion: soupctl.dev/v1\nkind: Dataset\nmetadata: {name: rows}\nspec:\n"
    workspace.write("manifests/rows.yaml", f"{head}  source: rows.jsonl\n  {setting}\n")
    result = workspace.run("plan")
    assert (result.code, said in result.err, "rows.yaml:6" in result.err) == (1, True, True)


def test_a_prompt_is_made_from_several_columns(tmp_path):
    rows = [{"passage": text, "question": "{Why}?", "answer": "So."} for text in ("Once.", "")]
    path = save(tmp_path / "rows.jsonl", jsonl(*rows))
    found = read(path, promptTemplate=["{passage}\n{{Q}}: {question}", "{question}"])
    assert found.records == [exchange("Once.\n{Q}: {Why}?", "So."), exchange("{Why}?", "So.")]
    assert read(path, promptTemplate="{passage} {question}").notices == [
        "1 row with no `passage` (row 2)"
    ]


def test_a_sample_is_stable_and_is_drawn_after_the_filter(workspace):
    def sample(numbers, take):
        rows = ({"prompt": f"Why {n}?", "completion": "So.", "odd": n % 2} for n in numbers)
        workspace.write("rows.jsonl", jsonl(*rows))
        workspace.declare(ADDRESS, {"source": "rows.jsonl", "where": {"odd": 1}, "take": take})
        workspace.apply()
        return set(workspace.blob(workspace.show(ADDRESS)["digest"]).read_text().splitlines())

    twenty = sample(range(200), 20)
    assert len(twenty) == 20
    assert twenty == sample(reversed(range(200)), "20%")
    assert twenty < sample(range(200), 21)
    assert len(twenty - sample(range(202), 20)) <= 1
    assert twenty != sample(range(40), 20)


CARD = b"""---
configs:
- {config_name: en, default: true, data_files: [{split: train, path: en/a-*}, {split: dev, path: [en/b.jsonl]}]}
- {config_name: fr, data_dir: fr}
---
"""  # noqa: E501
FILES = ["en/a-0.jsonl", "en/a-1.jsonl", "en/b.jsonl", "fr/train.jsonl", "fr/test.jsonl"]


@pytest.fixture
def on_hub(workspace, hub):
    files = {name: jsonl(exchange(name, "So.")).encode() for name in FILES}
    hub.push("datasets/acme/faq", files | {"README.md": CARD})
    workspace.declare(ADDRESS, {"source": "hf://datasets/acme/faq"})
    return workspace


@pytest.mark.parametrize(
    ("choice", "files"),
    [
        ({"split": "train"}, FILES[:2]),
        ({"split": "dev"}, ["en/b.jsonl"]),
        ({"subset": "fr"}, ["fr/train.jsonl"]),
        ({"subset": "fr", "split": "test"}, ["fr/test.jsonl"]),
    ],
)
def test_the_card_says_which_files_make_a_split(on_hub, hub, choice, files):
    on_hub.edit(ADDRESS, choice)
    assert on_hub.show(ADDRESS)["rows"] == len(files)
    assert sorted(hub.downloads) == ["README.md", *files]


@pytest.mark.parametrize(
    ("choice", "said"), [({"split": "trian"}, "mean `train`"), ({"subset": "de"}, "no subset `de`")]
)
def test_a_split_that_the_card_lacks_is_refused(on_hub, choice, said):
    on_hub.edit(ADDRESS, choice)
    result = on_hub.run("plan")
    assert (result.code, said in result.err) == (1, True), result.text


def test_another_split_is_a_change_and_not_drift(on_hub):
    on_hub.edit(ADDRESS, {"split": "train"})
    on_hub.apply()
    on_hub.edit(ADDRESS, {"split": "dev"})
    assert on_hub.apply().actions == {ADDRESS: "replace"}


@pytest.mark.parametrize(
    ("condition", "noticed"), [({"not": "FR"}, True), (["en", "dee"], True), ({"not": "ja"}, False)]
)
def test_a_value_that_just_misses_draws_a_notice(reviews, condition, noticed):
    notices = read(reviews, where={"lang": condition}).notices
    assert any("`where.lang` matches no row" in notice for notice in notices) == noticed
