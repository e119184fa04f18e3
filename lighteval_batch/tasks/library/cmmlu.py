"""CMMLU: Chinese exam questions in 67 subjects."""

from lighteval_batch.metrics.choices import LogLikelihoodAccMetric, LogProbPMINorm
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row
from lighteval_batch.tasks.templates.formulations import (
    FORMULATIONS,
    PER_LENGTH,
    get_metrics_for_formulation,
)
from lighteval_batch.tasks.templates.questions import get_mcq_prompt_function

SUBJECTS = """
    agronomy anatomy ancient_chinese arts astronomy business_ethics chinese_civil_service_exam
    chinese_driving_rule chinese_food_culture chinese_foreign_policy chinese_history
    chinese_literature chinese_teacher_qualification clinical_knowledge college_actuarial_science
    college_education college_engineering_hydrology college_law college_mathematics
    college_medical_statistics college_medicine computer_science computer_security
    conceptual_physics construction_project_management economics education electrical_engineering
    elementary_chinese elementary_commonsense elementary_information_and_technology
    elementary_mathematics ethnology food_science genetics global_facts high_school_biology
    high_school_chemistry high_school_geography high_school_mathematics high_school_physics
    high_school_politics human_sexuality international_law journalism jurisprudence
    legal_and_moral_basis logical machine_learning management marketing marxist_theory
    modern_chinese nutrition philosophy professional_accounting professional_law
    professional_medicine professional_psychology public_relations security_study sociology
    sports_science traditional_chinese_medicine virology world_history world_religions
"""
LETTERS = ["A", "B", "C", "D"]
PMI = LogLikelihoodAccMetric(LogProbPMINorm())


def cmmlu_fields(row: Row) -> Row:
    return {
        "question": row["Question"],
        "choices": [row[letter] for letter in LETTERS],
        "gold_idx": LETTERS.index(row["Answer"]),
    }


TASKS_TABLE = [
    LightevalTaskConfig(
        name=f"cmmlu_zho_{name}:{subject}",
        prompt_function=get_mcq_prompt_function("zho", cmmlu_fields, formulation),
        hf_repo="haonan-li/cmmlu",
        hf_subset=subject,
        evaluation_splits=["test"],
        few_shots_split="dev",
        metrics=get_metrics_for_formulation(formulation, [*PER_LENGTH, PMI]),
        version=0,
        source="Li et al. 2023",
        licence="CC BY-NC-SA 4.0",
    )
    for name, formulation in FORMULATIONS.items()
    for subject in SUBJECTS.split()
]
