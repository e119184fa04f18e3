"""The schema of the results file, beside stored files and the docs."""

import json
import tarfile

import pytest

from lighteval_batch.errors import InputError
from lighteval_batch.results.reading import Results
from lighteval_batch.results.schema import ResultsFile, Summary, Totals, Worker
from lighteval_batch.results.strict_json import strict_json
from tests.conftest import ROOT


@pytest.fixture(scope="module")
def stored():
    with tarfile.open(ROOT / "tests/fixtures/8582545.tar.gz") as archive:
        names = [name for name in archive.getnames() if "/results_" in name]
        return [archive.extractfile(name).read() for name in names]


def test_a_stored_file_is_written_again_byte_for_byte(stored):
    read = [ResultsFile.model_validate_json(content) for content in stored]
    assert len(read) == 3 and [strict_json(file.as_dict(), indent=2) for file in read] == stored


def test_unknown_keys_survive_in_every_section(stored):
    data = json.loads(stored[0])
    task, general = next(iter(data["config_tasks"])), data["config_general"]
    config, summary = data["config_tasks"][task], data["summary_tasks"][task]
    for section in data, general, general["usage"], config, config["metrics"][0], summary:
        section["later"] = {"kept": [1]}
    assert ResultsFile.model_validate(data).as_dict() == data


def test_a_wrong_value_is_named(stored, tmp_path):
    data = json.loads(stored[0])
    data["config_general"]["workers"] = [{"shard": "first"}]
    (file := tmp_path / "results.json").write_text(json.dumps(data))
    with pytest.raises(InputError, match=r"no results file.* config_general\.workers\.0\.shard: "):
        Results.read(str(file))


def test_the_docs_name_every_count():
    page = (ROOT / "docs/outputs.md").read_text()
    fields = [name for section in (Summary, Worker, Totals) for name in section.model_fields]
    assert [name for name in fields if f"`{name}`" not in page] == []
