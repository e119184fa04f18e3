"""The templates and the multilingual metrics beside the installed lighteval's."""

import json
import subprocess

import pytest

from benchmarks import peers
from lighteval_batch.metrics.text import multilingual
from lighteval_batch.metrics.text.languages import Language
from lighteval_batch.samples import Doc, ModelResponse
from lighteval_batch.tasks.templates import continuations, formulations, questions
from tests.system.parity.test_runs import PEERS

pytestmark = pytest.mark.parity
THEIR_NAMES = """
import json
from lighteval.utils import imports
# Its normalizer wants spaCy, which is not installed: here it splits at spaces.
imports.requires = lambda *needs: lambda needy: needy
from lighteval.metrics.utils.linguistic_tokenizers import TOKENIZER_FACTORY
TOKENIZER_FACTORY.clear()
from lighteval.metrics.dynamic_metrics import *
from lighteval.models.model_output import ModelResponse
from lighteval.tasks.requests import Doc
from lighteval.tasks.templates.utils.formulation import *
from lighteval.utils.language import Language
for name in "boolq continuation copa multichoice nli qa translation".split():
    exec(f"from lighteval.tasks.templates.{name} import *")
"""
# Both tools run this. A prompt for which a word is missing is left out.
CASES = r"""
TEXTS = ['ßig "cat"?"', "Élan {x}. ", "wait;", "ǆ 猫。", "list:\n", "", "so,", "why?!", "x?"]
ROWS = [
    {"a": text, "b": TEXTS[i - 2], "list": [TEXTS[i - 1], text, "Plain"], "i": i % 2}
    | ({"instruction": "Do it."} if i % 3 == 0 else {})
    for i, text in enumerate(TEXTS)
]
FORMULATIONS = [CFFormulation()] + [
    kind(prefix)
    for kind in (MCFFormulation, HybridFormulation)
    for prefix in ("Letters", "NativeLetters", "Numbers")
]
RELATIONS = [["entailment", "neutral", "contradiction"], ["contradiction", "entailment"]]

def adapter(**columns):
    def fields(row):
        row = row | {"asked": ["cause", "effect"][row["i"]], "twice": [row["b"]] * 2}
        extra = {key: row[key] for key in row if key == "instruction"}
        return {field: row[name] for field, name in columns.items()} | extra
    return fields

def functions(language, form):
    ending = dict(context="a", continuations="list", gold_idx="i")
    inference = adapter(premise="a", hypothesis="b", gold_idx="i")
    yield get_mcq_prompt_function(
        language, adapter(question="a", context="b", choices="list", gold_idx="i"), form)
    yield get_boolq_prompt_function(language, adapter(question="a", context="b", answer="i"), form)
    yield get_continuation_prompt_function(language, adapter(**ending), form)
    yield get_continuation_prompt_function(language, adapter(**ending), form, False)
    yield get_copa_prompt_function(language, adapter(**ending, cause_effect="asked"), form)
    yield from (get_nli_prompt_function(language, inference, r, form) for r in RELATIONS)
    yield get_translation_prompt_function(
        language, Language.CHINESE, adapter(source_text="a", target_text="list", gold_idx="i"),
        form)
    yield get_translation_prompt_function(
        Language.ARABIC, language, adapter(source_text="a", target_text="b"), form)
    yield get_qa_prompt_function(language, adapter(question="a", choices="twice"))

KEPT = "query choices gold_index instruction unconditioned_query task_name".split()
prompts = {}
for language in Language:
    for f, form in enumerate(FORMULATIONS):
        for t, function in enumerate(functions(language, form)):
            try:
                docs = [function(row, "task") for row in ROWS]
            except Exception:
                continue
            prompts[f"{language.value} {f} {t}"] = [[getattr(d, k) for k in KEPT] for d in docs]

# lighteval keeps a capitalized article at the start too.
ANSWERS = [
    "Cat The", "the cat", " a  cat, (black)!", "¿la «gata»?", "l'été d'un chat", "die Katze 1,5",
    "bir kedi", "τό ὦ ה", "$5 + 3 €", "İSTANBUL", "القطة، نعم", "बिल्ली।", "", "...",
    "o as unha egy az ett det het een yks se els gli uno uma ei",
]
scores = {}
for language in Language:
    if language.value in ("zho", "tha", "jpn"):
        continue
    metrics = [MultilingualQuasiExactMatchMetric(language, m) for m in ("full", "prefix", "suffix")]
    normalize = get_multilingual_normalizer(language)
    scores[language.value] = [normalize(answer) for answer in ANSWERS]
    for metric in [*metrics, MultilingualQuasiF1ScoreMetric(language)]:
        if language.value in ("eng", "fra", "deu", "tur", "hin"):
            compute = metric.sample_level_fn.compute
            scores[metric.metric_name] = [
                round(float(compute(Doc("", golds, [0, 1]), ModelResponse(text=[answer]))), 9)
                for golds in map(list, zip(ANSWERS, ANSWERS[2:]))
                # lighteval lets a gold that normalizes to nothing match unrelated answers.
                if all(map(normalize, golds))
                for answer in ANSWERS
            ]
names = {name: member.value for name, member in Language.__members__.items()}
found = {"prompts": prompts, "scores": scores, "names": names}
"""


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("templates")
    script = THEIR_NAMES + CASES + "open('found.json', 'w').write(json.dumps(found))"
    command = [PEERS / "bin/python", "-c", script]
    with subprocess.Popen(command, cwd=folder, env=peers.offline_environment()) as peer:
        ours = {"Doc": Doc, "ModelResponse": ModelResponse, "Language": Language}
        for module in multilingual, continuations, formulations, questions:
            ours |= vars(module)
        exec(CASES, ours)
    assert peer.returncode == 0
    return ours["found"], json.loads((folder / "found.json").read_text())


def test_every_prompt_that_lighteval_can_build_is_the_same(both):
    ours, theirs = (found["prompts"] for found in both)
    assert sum(key.endswith(" 1 0") for key in theirs) > 50  # languages with all that mcq needs
    for key, docs in theirs.items():
        for doc in docs[::3]:  # they have an instruction, which some of its templates drop
            doc[3] = doc[3] if doc[0].startswith("Do it.") else "Do it."
        assert ours[key] == docs, key


def test_metrics_give_lightevals_values(both):
    ours, theirs = (found["scores"] for found in both)
    assert len(set(theirs["f1_eng"])) > 3
    assert ours == theirs


def test_languages_have_lightevals_names_and_codes(both):
    assert both[0]["names"] == both[1]["names"]
