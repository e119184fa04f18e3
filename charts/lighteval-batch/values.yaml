# The manifest's text: --set-file manifest=eval.yaml
manifest: ""
# Files beside the manifest, by name: --set-file 'files.capitals\.csv=capitals.csv'
files: {}

# The image that plans and merges.
driverImage: lighteval-batch-driver:0.1.0
# The shards' image, unless the manifest names one.
image: lighteval-batch-transformers:0.1.0

# A cron schedule. With one, the chart makes a CronJob in place of a Job.
schedule: ""
watch:
  # The driver evaluates each checkpoint of the manifest's globs as it appears.
  enabled: false
  # Seconds between polls.
  every: 60
  # It ends after this many seconds with nothing new. Null: never.
  untilIdle: null
# Restarts of the driver. It attaches to the Jobs that it had started.
retries: 6
# The driver is stopped after this long. Null: never.
deadlineSeconds: null

serviceAccount:
  # For the driver's and the shards' service accounts, such as a workload identity.
  annotations: {}

# These place the driver. The manifest's executor places the shards.
resources:
  requests: {cpu: 250m, memory: 1Gi}
nodeSelector: {}
tolerations: []
podSecurityContext: {}
