"""MMLU: exam questions in 57 subjects.

`mmlu` generates the letter. `mmlu_mcf` compares the four letters' log-likelihoods, and
`mmlu_cf` those of the options' texts.
"""

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.library.cloze import CLOZE_METRICS, cloze_prompt
from lighteval_batch.tasks.library.lettered import lettered_doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row

SUBJECTS = """
    abstract_algebra anatomy astronomy business_ethics clinical_knowledge college_biology
    college_chemistry college_computer_science college_mathematics college_medicine
    college_physics computer_security conceptual_physics econometrics electrical_engineering
    elementary_mathematics formal_logic global_facts high_school_biology high_school_chemistry
    high_school_computer_science high_school_european_history high_school_geography
    high_school_government_and_politics high_school_macroeconomics high_school_mathematics
    high_school_microeconomics high_school_physics high_school_psychology high_school_statistics
    high_school_us_history high_school_world_history human_aging human_sexuality
    international_law jurisprudence logical_fallacies machine_learning management marketing
    medical_genetics miscellaneous moral_disputes moral_scenarios nutrition philosophy
    prehistory professional_accounting professional_law professional_medicine
    professional_psychology public_relations security_studies sociology us_foreign_policy
    virology world_religions
"""


def mmlu_fields(row: Row) -> Row:
    return {"question": row["question"], "choices": row["choices"], "gold_idx": _gold_index(row)}


def mmlu_prompt(row: Row, task_name: str) -> Doc:
    gold_index = _gold_index(row)
    topic = row["subject"].replace("_", " ")
    doc = lettered_doc(topic, row["question"], row["choices"], gold_index)
    doc.fewshot_sorting_class = row["choices"][gold_index]
    return doc


def _gold_index(row: Row) -> int:
    answer = row["answer"]
    return "ABCD".index(answer) if isinstance(answer, str) else answer


TASKS_TABLE = [
    LightevalTaskConfig(
        name=f"{group}:{subject}",
        prompt_function=prompt,
        hf_repo="lighteval/mmlu",
        hf_subset=subject,
        evaluation_splits=["test"],
        few_shots_split="dev",
        generation_size=5,
        stop_sequence=["\n"],
        metrics=metrics,
        source="Hendrycks et al. 2021",
        licence="MIT",
    )
    for group, prompt, metrics in (
        ("mmlu", mmlu_prompt, [Metrics.exact_match, Metrics.gpqa_instruct_metric]),
        ("mmlu_mcf", mmlu_prompt, [Metrics.loglikelihood_acc]),
        ("mmlu_cf", cloze_prompt(mmlu_fields), CLOZE_METRICS),
    )
    for subject in SUBJECTS.split()
]
