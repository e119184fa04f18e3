name: everyday
dataset: everyday.jsonl
prompt: "Question: {{ question }}\nAnswer:"
choices: options
gold: "{{ answer }}"
metrics: [acc, acc_norm]
