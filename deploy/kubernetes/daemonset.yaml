# One monitor on each GPU node. Set both images first; docs/reference/kubernetes.md explains the rest.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nvlinkmon
  labels:
    app.kubernetes.io/name: nvlinkmon
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nvlinkmon
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nvlinkmon
    spec:
      # The GPU Operator changes this label while it upgrades a node's driver. That removes the
      # pod, whose open NVML would block the upgrade. No dcgm-exporter is needed.
      nodeSelector:
        nvidia.com/gpu.deploy.dcgm-exporter: "true"
      # A node that is tainted as faulty is the one to keep watching.
      tolerations:
        - operator: Exists
          effect: NoSchedule
      runtimeClassName: nvidia
      automountServiceAccountToken: false
      # A Service named nvlinkmon would otherwise set NVLINKMON_* variables, which are settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      # The kubelet makes the host's folder for root, and fsGroup does not apply to a hostPath.
      initContainers:
        - name: own-state
          image: nvlinkmon:0.2.0
          command: [chown, -R, "65532:65532", /var/lib/nvlinkmon]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [CHOWN]
          volumeMounts:
            - name: state
              mountPath: /var/lib/nvlinkmon
      containers:
        - name: nvlinkmon
          image: nvlinkmon:0.2.0
          command: [nvlinkmon]
          args: [--listen, ":9846", --log-interval, "60"]
          # The runtime shows the pod every GPU. Requesting nvidia.com/gpu would take one away
          # from workloads.
          env:
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
          ports:
            - name: metrics
              containerPort: 9846
              # Alerts link to the runbook on this port, unless you name a copy of your own.
              hostPort: 9846
          readinessProbe:
            httpGet:
              path: /healthz
              port: metrics
            timeoutSeconds: 5
          # Not /healthz: a restart mends no driver, and would hide the metrics that report it.
          livenessProbe:
            httpGet:
              path: /metrics
              port: metrics
            initialDelaySeconds: 60
            periodSeconds: 30
            timeoutSeconds: 10
          # No CPU limit: throttling would delay samples.
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: state
              mountPath: /var/lib/nvlinkmon
      volumes:
        - name: state
          hostPath:
            path: /var/lib/nvlinkmon
            type: DirectoryOrCreate
