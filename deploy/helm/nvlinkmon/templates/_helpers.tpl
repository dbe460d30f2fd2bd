{{- define "nvlinkmon.name" -}}
{{ .Release.Name }}{{ if not (contains "nvlinkmon" .Release.Name) }}-nvlinkmon{{ end }}
{{- end }}

{{- define "nvlinkmon.selector" -}}
app.kubernetes.io/name: nvlinkmon
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes a list: the chart's context, the end of the object's name, and more labels. */}}
{{- define "nvlinkmon.metadata" -}}
{{- $chart := first . -}}
name: {{ include "nvlinkmon.name" $chart }}{{ index . 1 }}
namespace: {{ $chart.Release.Namespace | quote }}
labels:
  {{- include "nvlinkmon.selector" $chart | nindent 2 }}
  app.kubernetes.io/version: {{ $chart.Chart.AppVersion | quote }}
  {{- with index . 2 }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
