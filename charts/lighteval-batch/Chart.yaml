apiVersion: v2
name: lighteval-batch
description: Runs an evaluation manifest to its end, as a driver Job that starts a Job for each model.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
