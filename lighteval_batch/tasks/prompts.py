"""A sample and its shots as plain text or as a conversation."""

from lighteval_batch.samples import Doc


def plain_prompt(doc: Doc, system_prompt: str | None) -> str:
    if doc.messages:
        return "\n\n".join(turn["content"] for turn in chat_prompt(doc, system_prompt))
    opening = [part for part in (system_prompt, doc.instruction) if part is not None]
    shots = [
        _question(shot) + shot.gold_prefix + shot.get_golds()[0].strip()
        for shot in doc.fewshot_samples
    ]
    return "\n\n".join([*opening, *shots, _question(doc)])


def chat_prompt(doc: Doc, system_prompt: str | None) -> list[dict[str, str]]:
    turns = doc.messages or _turns(doc)
    if system_prompt is None or turns[0]["role"] == "system":
        return turns
    return [{"role": "system", "content": system_prompt}, *turns]


def _turns(doc: Doc) -> list[dict[str, str]]:
    turns = []
    for shot in doc.fewshot_samples:
        turns.append({"role": "user", "content": _question(shot)})
        turns.append({"role": "assistant", "content": shot.get_golds()[0]})
    turns.append({"role": "user", "content": _question(doc)})
    turns[0]["content"] = (doc.instruction or "") + turns[0]["content"]
    return turns


def _question(doc: Doc) -> str:
    if doc.instruction is not None and doc.query.startswith(doc.instruction):
        return doc.query.removeprefix(doc.instruction).strip()
    return doc.query
