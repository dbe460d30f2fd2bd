{{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- $kmsg := eq .Values.kernelLog.path "/dev/kmsg" }}
{{- $textLog := and .Values.kernelLog.path (not $kmsg) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "nvlinkmon.metadata" (list . "" dict) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nvlinkmon.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        {{- include "nvlinkmon.selector" . | nindent 8 }}
      annotations:
        # A new config replaces the pods.
        checksum/config: {{ toYaml .Values.config | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # Helm would merge a default in values.yaml with the site's labels, so it stands here.
      nodeSelector:
        {{- .Values.nodeSelector | default (dict "nvidia.com/gpu.deploy.dcgm-exporter" "true") | toYaml | nindent 8 }}
      tolerations:
        {{- toYaml .Values.tolerations | nindent 8 }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- if .Values.jobNames }}
      hostPID: true
      {{- end }}
      automountServiceAccountToken: false
      # A Service named nvlinkmon would otherwise set NVLINKMON_* variables, which are settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
        {{- if $textLog }}
        supplementalGroups: [{{ int64 .Values.kernelLog.group }}]
        {{- end }}
      {{- if .Values.stateDir }}
      # The kubelet makes the host's folder for root, and fsGroup does not apply to a hostPath.
      initContainers:
        - name: own-state
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [chown, -R, "65532:65532", /var/lib/nvlinkmon]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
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
      {{- end }}
      containers:
        - name: nvlinkmon
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [nvlinkmon]
          args:
            - --listen=:9846
            - --config=/etc/nvlinkmon/nvlinkmon.yaml
            # Only the folder's owner would use it by default, and some values change the user.
            - --state-dir=/var/lib/nvlinkmon
            {{- if .Values.compactMetrics }}
            - --compact-metrics
            {{- end }}
            {{- if .Values.jobNames }}
            - --workloads
            {{- end }}
            {{- if $textLog }}
            - {{ printf "--kernel-log=/host/log/%s" (base .Values.kernelLog.path) | quote }}
            {{- end }}
          # The runtime shows the pod every GPU. Requesting nvidia.com/gpu would take one away
          # from workloads.
          env:
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
          ports:
            - name: metrics
              containerPort: 9846
              {{- if not .Values.rules.runbookUrl }}
              hostPort: 9846
              {{- end }}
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
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- if or $kmsg .Values.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            {{- end }}
            {{- if $kmsg }}
            # Only root keeps CAP_SYSLOG in a container.
            runAsNonRoot: false
            runAsUser: 0
            {{- end }}
          volumeMounts:
            - name: state
              mountPath: /var/lib/nvlinkmon
            - name: config
              mountPath: /etc/nvlinkmon
              readOnly: true
            {{- if $textLog }}
            - name: log
              mountPath: /host/log
              readOnly: true
            {{- end }}
      volumes:
        - name: state
          {{- with .Values.stateDir }}
          hostPath:
            path: {{ quote . }}
            type: DirectoryOrCreate
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: config
          configMap:
            name: {{ include "nvlinkmon.name" . }}
        {{- if $textLog }}
        # The whole folder is mounted, because rotation replaces the file.
        - name: log
          hostPath:
            path: {{ dir .Values.kernelLog.path | quote }}
            type: Directory
        {{- end }}
