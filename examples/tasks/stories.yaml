name: stories
dataset: stories.jsonl
prompt: "{{ text }}"
metrics: [word_perplexity, bits_per_byte]
