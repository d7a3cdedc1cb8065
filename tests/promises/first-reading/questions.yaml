name: questions
dataset: questions.jsonl
