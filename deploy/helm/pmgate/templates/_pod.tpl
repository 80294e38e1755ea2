{{/* What the pods of the gateway and of the hooks share. */}}
{{- define "pmgate.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $field, $value := dict "imagePullSecrets" .Values.image.pullSecrets "nodeSelector" .Values.nodeSelector "tolerations" .Values.tolerations }}
{{- with $value }}
{{ $field }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "pmgate.container" -}}
{{- $image := .Values.image -}}
{{- $version := $image.digest | empty | ternary (print ":" ($image.tag | default .Chart.AppVersion)) (print "@" $image.digest) -}}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/*
The Secrets that the user has named, by the folder in /etc/pmgate where each is mounted. They are
mounted whole, since the kubelet never updates a subPath.
*/}}
{{- define "pmgate.secrets" -}}
{{- range $kind, $secret := .Values.secrets }}
{{- if $secret.name }}
{{ kebabcase $kind }}: {{ $secret.name | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/*
The chart's own settings are variables and not flags, so that `pmgate doctor` in a pod has them too.
Nor are paths in the settings file, or a running pod could be told of a file that it has not mounted.
*/}}
{{- define "pmgate.environment" -}}
{{- $secrets := .Values.secrets -}}
{{- $bind := .Values.bindAddress -}}
{{- $own := dict "config" "/etc/pmgate/settings/pmgate.toml" "state_dir" "/var/lib/pmgate" "listen" (print $bind ":8080") "admin_listen" (print $bind ":8081") -}}
{{- if .Values.mqtt.enabled -}}
{{- $_ := set $own "mqtt_listen" (print $bind ":1883") -}}
{{- end -}}
{{- if .Values.dax.enabled -}}
{{- $own = merge $own (dict "log" "/mnt/dax/log" "media" (.Values.settings.media | default "dax")) -}}
{{- end -}}
{{- if $secrets.tls.name -}}
{{- $own = merge $own (dict "tls_cert" "/etc/pmgate/tls/tls.crt" "tls_key" "/etc/pmgate/tls/tls.key") -}}
{{- end -}}
{{- range $kind, $setting := dict "ticketKeys" "tls_ticket_keys" "clientCa" "tls_client_ca" "crl" "tls_crl" "jwks" "jwks" "tokens" "tokens" "adminTokens" "admin_tokens" "kafka" "kafka_file" -}}
{{- $secret := get $secrets $kind | default dict -}}
{{- if and $secret.name $secret.key -}}
{{- $_ := set $own $setting (printf "/etc/pmgate/%s/%s" (kebabcase $kind) $secret.key) -}}
{{- end -}}
{{- end -}}
workingDir: {{ $secrets.kafka.name | empty | ternary "/" "/etc/pmgate/kafka" }}
env:
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- range $setting, $value := $own }}
  - {name: PMGATE_{{ upper $setting }}, value: {{ quote $value }}}
  {{- end }}
envFrom: {{- toYaml .Values.envFrom | nindent 2 }}
{{- end }}

{{- define "pmgate.mounts" -}}
- {name: settings, mountPath: /etc/pmgate/settings, readOnly: true}
{{- range $folder, $_ := include "pmgate.secrets" . | fromYaml }}
- {name: {{ $folder }}, mountPath: /etc/pmgate/{{ $folder }}, readOnly: true}
{{- end }}
{{- with .Values.extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* All but the settings. The mode is 0440, in decimal since YAML's versions disagree on octal. */}}
{{- define "pmgate.volumes" -}}
{{- range $folder, $secret := include "pmgate.secrets" . | fromYaml }}
- name: {{ $folder }}
  secret: {secretName: {{ quote $secret }}, defaultMode: 288}
{{- end }}
{{- with .Values.extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end }}
