# make baseline  evaluates the model in production, once for each release of it.
# make gate      evaluates MODEL, and fails if it is significantly worse.
PRODUCTION ?= HuggingFaceTB/SmolLM2-135M
MODEL ?= openai-community/gpt2
EVALUATE ?= lighteval-batch
export PRODUCTION MODEL

.PHONY: baseline gate summary

baseline:
	$(EVALUATE) run eval.yaml --set=baseline= --set=output_dir=baseline \
		--set="models.0.model_args.model_name=$$PRODUCTION" $(ARGS)

gate:
	rm -rf outputs
	$(EVALUATE) run eval.yaml --set="models.0.model_args.model_name=$$MODEL" $(ARGS)

summary:
	$(EVALUATE) compare baseline outputs --format=markdown > comparison.md
	$(EVALUATE) compare baseline outputs --format=junit > comparison.xml
	$(EVALUATE) report baseline outputs --output=report.html
