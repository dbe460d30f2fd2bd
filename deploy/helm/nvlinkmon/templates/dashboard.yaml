{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "nvlinkmon.metadata" (list . "-dashboard" .Values.dashboard.labels) | nindent 2 }}
data:
  nvlink.json: {{ .Files.Get "files/nvlink.json" | mustFromJson | toJson | quote }}
{{- end }}
