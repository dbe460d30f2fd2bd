apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "nvlinkmon.metadata" (list . "" dict) | nindent 2 }}
data:
  nvlinkmon.yaml: {{ .Values.config | default dict | toYaml | quote }}
