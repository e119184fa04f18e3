"""The penalties as other backends apply them. SGLang's own for repetition leaves out the prompt."""

from typing import Any

import torch
from sglang.srt.sampling.custom_logit_processor import CustomLogitProcessor

NAMES = "repetition_penalty", "frequency_penalty", "presence_penalty"


class Penalties(CustomLogitProcessor):
    """Applies all three penalties in SGLang's scheduler, since the one for repetition is first."""

    def __call__(self, logits: torch.Tensor, custom_param_list: Any = None) -> torch.Tensor:
        for row, settings in zip(logits, custom_param_list, strict=True):
            repetition, frequency, presence = (settings[name] for name in NAMES)
            request = settings["__req__"]
            seen = row.new_tensor(
                [*request.origin_input_ids, *request.output_ids], dtype=torch.long
            )
            row[seen] = torch.where(row[seen] > 0, row[seen] / repetition, row[seen] * repetition)
            tokens, counts = seen[len(request.origin_input_ids) :].unique(return_counts=True)
            row[tokens] -= (counts * frequency + presence).to(row.dtype)
        return logits
