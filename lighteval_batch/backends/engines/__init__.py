"""vLLM and SGLang, each in a process of its own."""
