name: capitals
dataset: capitals.csv
prompt: "Question: What is the capital of {{ country }}? Give only its name.\nAnswer:"
gold: "{{ capital }}"
stop: ["\n", "."]
max_new_tokens: 16
metrics: [em]
