"""`lm_eval/` tasks beside lm-eval's own runs: every request, answer and score."""

import json

import pytest
from tokenizers import Tokenizer, models, normalizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from benchmarks import peers
from tests.support.bridges import MODEL, SAMPLES, SHARDS, Run, run_lm_eval
from tests.support.tiny_models import save_model

pytestmark = pytest.mark.bridges

SCORED = [
    *("arc_easy", "hellaswag", "winogrande", "openbookqa", "boolq", "lambada_openai"),
    *("truthfulqa_mc2", "belebele_deu_Latn", "xcopa_it", "two_subjects"),
]
GENERATED = ["gsm8k", "mgsm_direct_de", "mmlu_astronomy_generative"]
# A group of lm-eval's tasks, weighed by size, and a cut of its WikiText that the mirror can serve.
OWN_FILES = {
    "subjects.yaml": """
group: two_subjects
task:
  - mmlu_anatomy
  - task: mmlu_marketing
    process_docs: !function cuts.three_rows
aggregate_metric_list: [{metric: acc, weight_by_size: true}]
""",
    "below/wiki.yaml": """
include: {installed}/wikitext/wikitext.yaml
task: wiki
num_fewshot: 0
training_split: test
validation_split: test
process_docs: !function short.shortest
""",
    "cuts.py": "three_rows = lambda rows: rows.select(range(3))",
    "below/short.py": "shortest = lambda rows: rows.filter(lambda row: len(row['page']) < 5500)",
}


def write_own(folder, files):
    import lm_eval.tasks

    for name, text in files.items():
        (file := folder / "own" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text.replace("{installed}", lm_eval.tasks.__path__[0]))


def assert_same(run, theirs, logs):
    for task, log in logs.items():
        key = f"lm_eval/{task}|{theirs['n-shot'][task]}"
        rows = {int(row["doc"]["id"]): row for row in run.details(key)}
        assert sorted(rows) == sorted({sample["doc_id"] for sample in log})
        for sample in log:
            assert_same_sample(rows[sample["doc_id"]], sample)
        assert_same_scores(run.scores[key], theirs["results"][task])
        assert run.file["versions"][key] == theirs["versions"][task]


def assert_same_sample(row, sample):
    response, suffix = row["model_response"], f",{sample['filter']}".removesuffix(",none")
    assert response["input"] == sample["arguments"]["gen_args_0"]["arg_0"]
    answers = [repeats[0] for repeats in sample["resps"]]
    if response["text"]:
        assert response["text"] == answers
        assert json.loads(row["doc"]["specific"])[f"filtered{suffix}"] == sample["filtered_resps"]
    elif isinstance(answers[0], list):
        expected = [float(logprob) for logprob, _ in answers]
        assert response["logprobs"] == pytest.approx(expected, abs=1e-3)
        assert response["argmax_logits_eq_gold"] == [greedy == "True" for _, greedy in answers]
    else:
        assert sum(response["logprobs"]) == pytest.approx(float(answers[0]), rel=1e-5)


def assert_same_scores(scores, theirs):
    expected = {
        k.removesuffix(",none"): v for k, v in theirs.items() if "," in k and "_stderr" not in k
    }
    assert expected
    assert {k: v for k, v in scores.items() if "_stderr" not in k} == pytest.approx(
        expected, rel=1e-3
    )


@pytest.fixture(scope="module")
def real(tmp_path_factory, shared):
    folder = tmp_path_factory.mktemp("real")
    peers.download(MODEL)
    peers.link_datasets(shared / "data/hub", folder)
    write_own(folder, OWN_FILES)
    tasks = [*SCORED, *GENERATED, "wiki"]
    return (
        folder,
        tasks,
        *run_lm_eval(folder, MODEL, tasks, "--num_fewshot=1", "--include_path=own"),
    )


@pytest.mark.xdist_group("lm_eval")
@pytest.mark.parametrize("shards", SHARDS)
def test_a_real_models_scores_equal_lm_evals(real, shards):
    folder, tasks, theirs, logs = real
    manifest = {
        "models": [{"model_args": f"model_name={MODEL},dtype=float32"}],
        "tasks": [f"lm_eval/{task}|1" for task in tasks],
        "custom_tasks": "own",
        "max_samples": SAMPLES,
    }
    run = Run(folder, manifest, shards)
    assert len(logs) == len(run.file["config_tasks"]) == 15
    assert_same(run, theirs, logs)
    assert_same_scores(
        run.scores["lm_eval/two_subjects:_average|1"], theirs["groups"]["two_subjects"]
    )
    assert run.scores["lm_eval/hellaswag|1"]["acc_stderr"] == pytest.approx(
        theirs["results"]["hellaswag"]["acc_stderr,none"]
    )
    assert run.file["versions"]["lm_eval"] == "0.4.13"
    assert len({worker["shard"] for worker in run.file["config_general"]["workers"]}) == shards


QUIZ = """
dataset_path: json
dataset_kwargs: {data_files: {test: own/quiz.jsonl, train: own/shots.jsonl}}
test_split: test
fewshot_split: train
description: "Do the {{ topic }}.\\n"
doc_to_text: "What is {{ left }} and {{ right }}?"
metadata: {version: 2}
"""
FEATURES = {
    "quiz.yaml": QUIZ,
    "choose.yaml": """
include: quiz.yaml
task: choose
tag: quizzes
output_type: multiple_choice
gen_prefix: "It is"
doc_to_choice: options
doc_to_target: label
metric_list: [{metric: acc}, {metric: acc_mutual_info}, {metric: acc_norm}, {metric: brier_score}]
""",
    "say.yaml": """
include: quiz.yaml
task: say
tag: quizzes
repeats: 3
doc_to_target: "{{ options[label] }}"
generation_kwargs: {until: ["s ", "</s>"], max_gen_toks: 12}
process_results: !function rules.lengths
metric_list:
  - {metric: length, aggregation: !function rules.longest, higher_is_better: false}
  - {metric: odd_only, aggregation: mean, higher_is_better: true}
filter_list:
  - {name: none, filter: [{function: take_first}]}
  - name: voted
    filter: [{function: uppercase}, {function: majority_vote}, {function: take_first}]
""",
    "all.yaml": """
group: everything
task:
  - group: inner
    task: [quizzes]
    aggregate_metric_list: [{metric: length, filter_list: voted, weight_by_size: false}]
  - {task: winogrande, num_fewshot: 1}
  - task: sciq_like
    dataset_path: allenai/openbookqa
    dataset_name: main
    test_split: test
    doc_to_text: question_stem
    doc_to_target: "{{ choices.text[0] }}"
    generation_kwargs: {until: ["."], max_gen_toks: 8}
    metric_list: [{metric: chrf}]
    num_fewshot: 0
num_fewshot: 2
aggregate_metric_list: [{metric: acc}]
""",
    "rules.py": """
longest = max
def lengths(doc, results):
    return {"length": len(results[0])} | ({"odd_only": doc["left"]} if doc["left"] % 2 else {})
""",
}
TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}[{{ turn.role }}] {{ turn.content }}"
    "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}[assistant] {% endif %}"
)


def quiz_rows(numbers):
    rows = (
        {
            "topic": "sums",
            "left": n,
            "right": 2,
            "options": [f"about {n}", f"{n + 2}"],
            "label": n % 2,
        }
        for n in numbers
    )
    return "".join(json.dumps(row) + "\n" for row in rows)


def llama_2_like_model(folder):
    """A choice alone has other tokens than it has after its prompt."""
    tokenizer = Tokenizer(models.BPE(unk_token="?"))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    alphabet = [*map(chr, range(33, 127)), "\n"]
    trainer = trainers.BpeTrainer(special_tokens=["<s>", "</s>"], initial_alphabet=alphabet)
    tokenizer.train_from_iterator(["about", "the", "is", "and", "What"], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    wrapped = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )
    return save_model(
        folder, tokenizer=wrapped, vocab_size=len(wrapped), max_position_embeddings=2048
    )


@pytest.mark.parametrize("chat", [False, True])
def test_a_users_yaml_with_lm_evals_features_equals_its_run(tmp_path, shared, chat):
    peers.link_datasets(shared / "data/hub", tmp_path)
    data = {"quiz.jsonl": quiz_rows(range(8)), "shots.jsonl": quiz_rows(range(10, 20))}
    write_own(tmp_path, FEATURES | data)
    model = llama_2_like_model(tmp_path / "model")
    flags = [
        "--include_path=own",
        "--system_instruction=Be brief",
        *["--apply_chat_template"] * chat,
    ]
    theirs, logs = run_lm_eval(tmp_path, model, ["everything"], *flags, samples=8)

    model_args = {"model_name": str(model), "system_prompt": "Be brief"}
    manifest = {
        "models": [{"model_args": model_args | ({"override_chat_template": True} if chat else {})}],
        "tasks": "lm_eval/everything",
        "custom_tasks": "own",
        "max_samples": 8,
    }
    run = Run(tmp_path, manifest)
    assert len(logs) == 4
    assert_same(run, theirs, logs)
    averages = {k: v for k, v in run.scores.items() if ":_average" in k}
    assert len(averages) == len(theirs["groups"]) == 2
    for group, scores in theirs["groups"].items():
        assert_same_scores(averages[f"lm_eval/{group}:_average|0+1+2"], scores)
    [metric] = run.file["config_tasks"]["lm_eval/say|2"]["metrics"]
    assert metric["higher_is_better"]["length,voted"] is False


SWDE = "hazyresearch/based-swde-v2/validation"
CLASSES = {
    "mixed.yaml": "task: mixed\nclass: !function classes.Mixed",
    "classes.py": """
from lm_eval.tasks.squadv2.task import SQuAD2

class Mixed(SQuAD2):
    "SQuAD 2 asks for a text and a log-probability at once. Its own metric is on the Hub."
    def process_results(self, doc, results):
        text, (logprob, _) = results
        return {"length": len(text), "logprob": logprob}
    aggregation = lambda self: {"length": max, "logprob": min}
    higher_is_better = lambda self: {"length": False, "logprob": True}
""",
}


def test_tasks_that_are_classes_equal_lm_evals_run(tmp_path):
    squad = {"id": "1", "title": "Sums", "question": "Which?", "answers": {"text": ["It"]}}
    rows = [squad | {"context": f"It is {n}.", "text": f"{n} is", "value": "e"} for n in range(8)]
    for split in "lighteval/squad_v2/train", "lighteval/squad_v2/validation", SWDE:
        (file := tmp_path / f"{split}.jsonl").parent.mkdir(parents=True, exist_ok=True)
        own = rows[4:] if split.endswith("train") else rows[:4]
        file.write_text("".join(json.dumps(row) + "\n" for row in own))
    write_own(tmp_path, CLASSES)
    model = llama_2_like_model(tmp_path / "model")
    tasks = ["swde", "mixed"]
    theirs, logs = run_lm_eval(tmp_path, model, tasks, "--include_path=own")

    manifest = {"models": [{"model_args": {"model_name": str(model)}}], "custom_tasks": "own"}
    run = Run(tmp_path, manifest | {"tasks": [f"lm_eval/{task}|0" for task in tasks]})
    for task in tasks:
        assert_same_scores(run.scores[f"lm_eval/{task}|0"], theirs["results"][task])
        texts = {
            row["doc"]["id"]: row["model_response"]["text"]
            for row in run.details(f"lm_eval/{task}|0")
        }
        assert texts == {str(sample["doc_id"]): sample["resps"][0] for sample in logs[task]}
