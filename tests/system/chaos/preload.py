"""What the fork server does once, so that a command costs tenths of a second."""

import functools
import gc
import importlib
import os
import ssl

import botocore.loaders
import openai

# Arrow's allocator would start a thread, and a process with threads must not fork.
# This is set before any module of ours, which may import Arrow.
os.environ["JE_ARROW_MALLOC_CONF"] = "background_thread:false"

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.runs.records import Record

_OWN = "cli.commands cli.job_commands cli.cache_commands cli.output driver.loop"
_OWN += " driver.array_task backends.endpoint.backend backends.endpoint.text_encoding"
_OTHERS = "pandas", "pytest", "s3fs", "tests.system.chaos.world"
for name in *_OTHERS, *(f"lighteval_batch.{own}" for own in _OWN.split()):
    importlib.import_module(name)

for model in Manifest, *Record.__subclasses__():
    model.model_rebuild()

# Each new client would read all the certificates, and S3's description.
ssl.SSLContext.load_verify_locations = ssl.SSLContext.load_default_certs = lambda *_, **__: None
_files = botocore.loaders.JSONFileLoader
_files.load_file = staticmethod(functools.cache(_files().load_file))
_loader = botocore.loaders.Loader()
_loader.load_service_model("s3", "service-2")
_loader.load_data("endpoints")
openai.DefaultAioHttpClient()
gc.freeze()
