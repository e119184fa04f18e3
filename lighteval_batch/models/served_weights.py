"""Which weights a server has under a model's name, and how it serves them, by its free listing.

The first that a cache meets keep the plain model hash, which is all that an older cache has.

{cache_dir}/.served/{hash}/first, latest, serving
"""

import contextlib
import json
import logging
from dataclasses import asdict, dataclass
from typing import Any
from urllib.parse import urlsplit

from lighteval_batch.cache.keys import short_hash
from lighteval_batch.config.endpoint_model import EndpointModelConfig
from lighteval_batch.config.parsing.text import public_url
from lighteval_batch.errors import InputError
from lighteval_batch.storage.folder import Folder

logger = logging.getLogger(__name__)

LISTING_SECONDS = 10
_ANSWER_TO_ANY_NAME = "sglang", "llamacpp"
# These take every sampling setting, and use a checkpoint's or their own for one that is left out.
_KINDS = "vllm", *_ANSWER_TO_ANY_NAME

type Card = dict[str, Any]


@dataclass(frozen=True)
class Serving:
    """What a server tells of itself."""

    kind: str = ""  # empty unless it is one of `_KINDS`
    window: int = 0


class ServedWeights:
    """The cache's notes of which weights a server has had under one model's name."""

    def __init__(self, config: EndpointModelConfig, cache_dir: str) -> None:
        self._config, self._url = config, public_url(config.base_url)
        server = short_hash([config.base_url, config.model_name, config.revision])
        self._notes = Folder(cache_dir) / f".served/{server}"

    def pin(self) -> tuple[str, Serving]:
        """Asks the server, and notes its reply. The hash is empty for the first weights."""
        weights, serving = _listing(self._config) if self._config.check_weights else ("", None)
        return self._sha(weights), self._settled(serving)

    def serving(self) -> Serving:
        """Returns what the server tells of itself, to a worker that has just called `pin`."""
        return self._settled(None if self._config.check_weights else _listing(self._config)[1])

    def _settled(self, listed: Serving | None) -> Serving:
        """Notes what a server listed. One that cannot be asked is taken to be as it last was."""
        noted = Serving()
        with contextlib.suppress(ValueError, TypeError):
            noted = Serving(**json.loads(self._noted("serving")))
        if listed and listed != noted:
            with contextlib.suppress(OSError):
                self._notes.write("serving", json.dumps(asdict(listed)).encode())
        return listed or noted

    def _sha(self, listed: str) -> str:
        latest = self.latest()
        if latest and not listed:
            logger.warning("%s does not name its weights now. They were %s.", self._url, latest)
        elif listed != latest:
            if latest:
                logger.warning("%s now has %s, and not %s.", self._url, listed, latest)
            with contextlib.suppress(OSError):  # a cache that holds every answer may be read-only
                self._notes.create("first", listed.encode())
                self._notes.write("latest", listed.encode())
        weights = listed or latest
        return short_hash(weights) if weights and self._noted("first") not in ("", weights) else ""

    def latest(self) -> str:
        """Returns the weights last noted, which a server that says nothing is taken to have."""
        return self._noted("latest") if self._config.check_weights else ""

    def _noted(self, name: str) -> str:
        try:
            return self._notes.read(name).decode(errors="replace")
        except FileNotFoundError:
            return ""


def listed_weights(config: EndpointModelConfig) -> str:
    """Asks for the server's weights. It is empty if that does not say, or cannot be reached."""
    return _listing(config)[0] if config.check_weights else ""


def _listing(config: EndpointModelConfig) -> tuple[str, Serving | None]:
    from http.client import HTTPException

    path, serving = urlsplit(config.base_url).path, None
    try:
        cards = {card["id"]: card for card in _get(config, f"{path}/models")["data"]}
        catch_all = (card for card in cards.values() if card.get("owned_by") in _ANSWER_TO_ANY_NAME)
        card: Card = cards.get(config.model_name) or next(catch_all, {})
        # An adapter's card names its base model as the parent.
        base = cards.get(card.get("parent"), {})
        kind = card["owned_by"] if card.get("owned_by") in _KINDS else ""
        serving = Serving(kind, int(card.get("max_model_len") or base.get("max_model_len") or 0))
        names = [_weights_of(config, listed) for listed in (base, card)]
    except (OSError, HTTPException, InputError, ValueError, LookupError, TypeError, AttributeError):
        return "", serving
    return " + ".join(filter(None, names)), serving


def _weights_of(config: EndpointModelConfig, card: Card) -> str:
    """Names a card's weights. Its `created` is no use: on most servers it is the time of asking."""
    if card.get("owned_by") == "sglang" and not card.get("parent"):  # its root repeats the id
        info = _get(config, urlsplit(config.base_url).path.removesuffix("/v1") + "/model_info")
        version = info.get("weight_version")
        facts = [info["model_path"], None if version == "default" else version]
    else:
        sizes = card.get("meta") or {}  # llama.cpp's
        facts = [card.get("root"), sizes.get("n_params"), sizes.get("size")]
    return " ".join(str(fact).rstrip("/") for fact in facts if fact)


def _get(config: EndpointModelConfig, path: str) -> Any:
    """Fetches a JSON document from the server.

    Without the openai library: a machine that only plans may lack it, and it imports slowly.
    """
    from urllib.request import Request, urlopen

    url = urlsplit(config.base_url)._replace(path=path).geturl()
    request = Request(url, headers={"User-Agent": "lighteval-batch"})
    request.add_unredirected_header("Authorization", f"Bearer {config.api_key() or 'none'}")
    with urlopen(request, timeout=LISTING_SECONDS) as reply:
        return json.load(reply)
