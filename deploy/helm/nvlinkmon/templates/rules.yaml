{{- if .Values.rules.enabled }}
{{- $groups := (.Files.Get "files/rules.yaml" | fromYaml).groups }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "nvlinkmon.metadata" (list . "" .Values.rules.labels) | nindent 2 }}
spec:
  groups:
    {{- required "files/rules.yaml must link to deploy/prometheus/rules.yaml" $groups | toYaml | nindent 4 }}
    {{- with .Values.rules.runbookUrl }}
    - name: nvlink-site
      rules:
        - record: site:nvlink_runbook:info
          expr: vector(1)
          labels:
            url: {{ quote . }}
    {{- end }}
{{- end }}
