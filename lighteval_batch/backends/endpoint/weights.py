"""Which weights a server has under a model's name, as far as its free listing tells.

The first that a cache meets keep the plain model hash, which is all that an older cache has.

{cache_dir}/.served/{hash}/first, latest
"""

import contextlib
import json
import logging
from typing import Any
from urllib.parse import urlsplit

from lighteval_batch.cache.keys import short_hash
from lighteval_batch.config.endpoint_model import EndpointModelConfig
from lighteval_batch.config.text import public_url
from lighteval_batch.errors import InputError
from lighteval_batch.storage import Folder

logger = logging.getLogger(__name__)

LISTING_SECONDS = 10
_ANSWER_TO_ANY_NAME = "sglang", "llamacpp"

type Card = dict[str, Any]


class ServedWeights:
    def __init__(self, config: EndpointModelConfig, cache_dir: str) -> None:
        self._config, self._url = config, public_url(config.base_url)
        server = short_hash([config.base_url, config.model_name, config.revision])
        self._notes = Folder(cache_dir) / f".served/{server}"

    def sha(self) -> str:
        """Asks the server, and notes its reply. Empty for the first weights."""
        listed, latest = listed_weights(self._config), self.latest()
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
        """What a server that says nothing is taken to have."""
        return self._noted("latest") if self._config.check_weights else ""

    def _noted(self, name: str) -> str:
        try:
            return self._notes.read(name).decode(errors="replace")
        except FileNotFoundError:
            return ""


def listed_weights(config: EndpointModelConfig) -> str:
    """Empty where the server does not say, or cannot be asked from this machine."""
    from http.client import HTTPException

    if not config.check_weights:
        return ""
    path = urlsplit(config.base_url).path
    try:
        cards = {card["id"]: card for card in _get(config, f"{path}/models")["data"]}
        catch_all = (card for card in cards.values() if card.get("owned_by") in _ANSWER_TO_ANY_NAME)
        card: Card = cards.get(config.model_name) or next(catch_all, {})
        # An adapter's card names its base model as the parent.
        names = [_weights_of(config, own) for own in (cards.get(card.get("parent"), {}), card)]
    except (OSError, HTTPException, InputError, ValueError, LookupError, TypeError, AttributeError):
        return ""
    return " + ".join(filter(None, names))


def _weights_of(config: EndpointModelConfig, card: Card) -> str:
    """Not `created`, which is the time of the request on most servers."""
    if card.get("owned_by") == "sglang" and not card.get("parent"):  # its root repeats the id
        info = _get(config, urlsplit(config.base_url).path.removesuffix("/v1") + "/model_info")
        version = info.get("weight_version")
        facts = [info["model_path"], None if version == "default" else version]
    else:
        sizes = card.get("meta") or {}  # llama.cpp's
        facts = [card.get("root"), sizes.get("n_params"), sizes.get("size")]
    return " ".join(str(fact).rstrip("/") for fact in facts if fact)


def _get(config: EndpointModelConfig, path: str) -> Any:
    """Without the openai library: a machine that only plans may lack it, and it imports slowly."""
    from urllib.request import Request, urlopen

    url = urlsplit(config.base_url)._replace(path=path).geturl()
    request = Request(url, headers={"User-Agent": "lighteval-batch"})
    request.add_unredirected_header("Authorization", f"Bearer {config.api_key() or 'none'}")
    with urlopen(request, timeout=LISTING_SECONDS) as reply:
        return json.load(reply)
