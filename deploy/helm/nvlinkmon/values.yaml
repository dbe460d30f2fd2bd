# docs/reference/kubernetes.md explains these values.
image:
  # No image is published. Build the Containerfile, and push it to your registry.
  repository: nvlinkmon
  # By default, the chart's version.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The folder on each node that holds the memory. The pod's user is made its owner, so its last
# part must contain "nvlinkmon". With "", the memory ends with the pod.
stateDir: /var/lib/nvlinkmon

# Export totals by GPU, and a link's series only while the link is bad.
compactMetrics: false

# Name the pods and Slurm jobs on each GPU. This puts the pod in the host's PID namespace.
jobNames: false

kernelLog:
  # A text log on the node, such as /var/log/kern.log. /dev/kmsg makes the pod privileged.
  # With "", the monitor sees Xids but no SXids.
  path: ""
  # The group that may read that text log. On Debian and Ubuntu, it is adm.
  group: 4

# The monitor's config file. Its keys are the long option names in `nvlinkmon --help`.
config:
  log-interval: 60

podMonitor:
  enabled: true
  interval: 15s
  # Add the label that your Prometheus's podMonitorSelector asks for.
  labels: {}

rules:
  enabled: true
  # Add the label that your Prometheus's ruleSelector asks for.
  labels: {}
  # Your own copy of docs/alerts.md. With "", alerts link to the monitors' copy, so each node
  # opens port 9846.
  runbookUrl: ""

dashboard:
  enabled: true
  # Grafana's sidecar loads the ConfigMaps that have this label.
  labels:
    grafana_dashboard: "1"

# With {}, the pod follows the GPU Operator's label nvidia.com/gpu.deploy.dcgm-exporter.
nodeSelector: {}
# A node that is tainted as faulty is the one to keep watching.
tolerations:
  - operator: Exists
    effect: NoSchedule
runtimeClassName: nvidia
priorityClassName: ""
podAnnotations: {}
# Some container toolkits show the GPUs only to privileged containers.
privileged: false
# No CPU limit: throttling would delay samples.
resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    memory: 512Mi
