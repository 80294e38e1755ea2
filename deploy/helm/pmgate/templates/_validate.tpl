{{/* What values.schema.json cannot say, or not clearly. All problems are reported at once. */}}
{{- define "pmgate.validate" -}}
{{- $problems := list -}}
{{- $settings := .Values.settings -}}
{{- $secrets := .Values.secrets -}}

{{- if not .Values.image.repository -}}
{{- $problems = append $problems "image.repository is not set. Build the Containerfile, push the image, and name it there" -}}
{{- end -}}
{{- if not (or $settings.brokers (and $secrets.kafka.name $secrets.kafka.key)) -}}
{{- $problems = append $problems "no brokers are named. Set settings.brokers, or secrets.kafka.name for a file with bootstrap.servers" -}}
{{- end -}}
{{- if not (or $secrets.clientCa.name $secrets.jwks.name $secrets.tokens.name $settings.jwks $settings.allow_anonymous) -}}
{{- $problems = append $problems "vehicles have no kind of credential. Set secrets.clientCa.name, secrets.jwks.name, secrets.tokens.name or settings.jwks, or else settings.allow_anonymous=true" -}}
{{- end -}}
{{- if and $secrets.clientCa.name (not $secrets.tls.name) -}}
{{- $problems = append $problems "secrets.clientCa needs secrets.tls, since a client certificate is shown in the TLS handshake" -}}
{{- end -}}
{{- if and ($secrets.ticketKeys).name (not $secrets.tls.name) -}}
{{- $problems = append $problems "secrets.ticketKeys needs secrets.tls" -}}
{{- end -}}
{{- if and $secrets.crl.name (not $secrets.clientCa.name) -}}
{{- $problems = append $problems "secrets.crl needs secrets.clientCa" -}}
{{- end -}}
{{- if and $secrets.jwks.name $settings.jwks -}}
{{- $problems = append $problems "secrets.jwks and settings.jwks are both set. Keep one" -}}
{{- end -}}

{{- $owned := dict "listen" "service.port" "mqtt_listen" "mqtt.enabled" "admin_listen" "bindAddress"
  "state_dir" "volume" "log" "dax" "tls_cert" "secrets.tls" "tls_key" "secrets.tls"
  "tls_client_ca" "secrets.clientCa" "tls_crl" "secrets.crl" "tokens" "secrets.tokens"
  "tls_ticket_keys" "secrets.ticketKeys" "admin_tokens" "secrets.adminTokens" "kafka_file" "secrets.kafka" -}}
{{- range $key, $instead := $owned -}}
{{- if hasKey $settings $key -}}
{{- $problems = append $problems (printf "settings.%s is set by the chart. Use %s" $key $instead) -}}
{{- end -}}
{{- end -}}
{{- range include "pmgate.toml" (list "" ($settings.kafka | default dict)) | replace "\"" "" | splitList "\n" -}}
{{- with regexFind "^[\\w.]*(password|secret|jaas\\.config|key\\.pem) " . -}}
{{- $problems = append $problems (printf "settings.kafka has %s, which a ConfigMap would show. Put it in the file of secrets.kafka" (trim .)) -}}
{{- end -}}
{{- end -}}

{{- $sizes := dict "log_size" "1GiB" "spill_size" 0 "parked_size" "1GiB" "staging_size" "16GiB" -}}
{{- $volumes := dict "volume" (list "log_size" "spill_size" "parked_size" "staging_size") -}}
{{- if .Values.dax.enabled -}}
{{- $volumes = dict "dax" (list "log_size") "volume" (rest $volumes.volume) -}}
{{- end -}}
{{- range $volume, $keys := $volumes -}}
{{- $needed := 0 -}}
{{- $terms := list -}}
{{- range $keys -}}
{{- $size := kindIs "invalid" (index $settings .) | ternary (get $sizes .) (index $settings .) -}}
{{- $needed = add $needed (include "pmgate.bytes" (list (print "settings." .) $size)) -}}
{{- $terms = append $terms (printf "%s %s" . (toJson $size | trimAll "\"")) -}}
{{- end -}}
{{- $size := (get $.Values $volume).size -}}
{{- if gt (mul $needed 10) (mul (include "pmgate.bytes" (list (print $volume ".size") $size)) 9) -}}
{{- $least := divf $needed 0.9 1073741824 | ceil | int64 -}}
{{- $problems = append $problems (printf "%s.size is %s, too small for %s and a tenth for the file system. Make it %dGi, or lower those settings" $volume $size (join " + " $terms) $least) -}}
{{- end -}}
{{- end -}}
{{- if and .Values.dax.enabled (not .Values.dax.storageClass) -}}
{{- $problems = append $problems "dax.storageClass is not set. Name a class whose volumes are mounted with DAX" -}}
{{- end -}}

{{- $problems = concat $problems (include "pmgate.throwAwayProblems" . | splitList "\n" | compact) -}}

{{- if and .Values.serviceMonitor.enabled (le (int .Values.stopDelaySeconds) (int .Values.serviceMonitor.intervalSeconds)) -}}
{{- $problems = append $problems "stopDelaySeconds must be above serviceMonitor.intervalSeconds, or Prometheus could miss that a pod was drained, and raise a false alarm" -}}
{{- end -}}
{{- if and .Values.mqtt.enabled (eq (int .Values.service.port) (int .Values.service.mqttPort)) -}}
{{- $problems = append $problems "service.port and service.mqttPort are the same" -}}
{{- end -}}

{{- if .Release.IsUpgrade -}}
{{- range (lookup "apps/v1" "StatefulSet" .Release.Namespace "").items -}}
{{- $is_ours := deepEqual (dig "spec" "selector" "matchLabels" dict .) (include "pmgate.selector" $ | fromYaml) -}}
{{- if and $is_ours (ne .metadata.name (include "pmgate.name" $)) -}}
{{- $problems = append $problems (printf "a new name would delete the StatefulSet %s with no drain. Set fullnameOverride to that name, or uninstall and install again" .metadata.name) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- with $problems -}}
{{- fail (printf "the values cannot work:\n- %s" (join "\n- " .)) -}}
{{- end -}}
{{- end }}
