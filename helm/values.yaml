image:
  repository: k8s-rightsizer
  tag: "" # The chart's appVersion when empty.
  pullPolicy: IfNotPresent
imagePullSecrets: []

apply:
  enabled: true # false installs only guard or remediation.

# Give exactly one source.
recommendations:
  file: "" # --set-file recommendations.file=PATH, again on every upgrade. Up to about 350 kB.
  configMap:
    name: ""
    key: recommendations.xlsx
  persistentVolumeClaim:
    name: ""
    path: recommendations.xlsx # The result workbook is also written beside it.
    wait: 2m

results:
  configMaps: 2 # Each holds 1 MB of the result workbook. They are kept on upgrade and uninstall.

# The flags of `apply`. null leaves a flag at its default.
settings:
  dryRun: false # true, or "server", which needs the patch permission.
  workers: 4
  resizeStrategy: workload
  useLimits: false
  resizeOnRecreate: false
  logLevel: info
  postRolloutCheck: true
  postRolloutCheckSec: 30
  nodeCompatibilityCheckWindow: null
  mode: rollout
  timeout: null
  environment: null
  sheet: null
  allow: []
  maxFailures: null
  minChange: null
  where: [] # Such as ["Team=payments,search", "Wave=1"].
  limits: null
  headroom: null
  minCpu: null
  minMemory: null
  maxDecrease: null
  retargetHpa: false
  surgeUnderPdb: false
  cpuPrice: null
  memoryPrice: null
  output: null
extraArgs: []
extraEnv: []

job:
  backoffLimit: 2 # For a pod that dies with no verdict. A disrupted pod is always replaced.
  terminationGracePeriodSeconds: 300 # The time for reverting unfinished rollouts.
  ttlSecondsAfterFinished: null
  stopHook: true # Lets a running Job revert before an upgrade or uninstall takes its permissions.

# For apply and guard. Give a header, such as a token, as PROMETHEUS_HEADER in extraEnv, from a Secret.
prometheus:
  url: ""
  selector: ""
  lookback: null
  maxThrottling: null
  gates: []

guard:
  enabled: false
  schedule: "*/5 * * * *"
  since: 7d
  maxFailures: 5
  dryRun: false # settings.dryRun makes it a dry run too.
  extraArgs: []

remediation:
  enabled: false
  mode: cronjob # Or watch, for a Deployment.
  schedule: "*/10 * * * *"
  rules: [] # Empty for crash-loop, old-pods and failed-pods, less those that the config disables.
  dryRun: false # settings.dryRun makes it a dry run too.
  existingConfigMap: "" # Holds kube-remediator's config files.
  config: {} # Or give them here: file name to content.
  extraArgs: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 512Mi}

rbac:
  create: true
  namespaces: [] # Empty for the whole cluster. Otherwise workloads are read and written only in these.
  readConfigMaps: false # Lets the heap check see options, such as -Xmx, that come from ConfigMaps.

serviceAccount:
  create: true
  name: "" # With create, guard and remediation get accounts of their own beside this one.
  annotations: {}

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
