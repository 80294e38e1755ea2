"""Sets of values that between them turn on every part of the chart."""

from .helm import Values, merged

LEAST: Values = {
    "image": {"repository": "registry.example.com/pmgate"},
    "settings": {"brokers": "kafka:9092"},
    "secrets": {"tokens": {"name": "relays"}},
}
EVERYTHING = merged(
    LEAST,
    {
        "image": {"digest": "sha256:" + "0" * 64, "pullSecrets": [{"name": "registry"}]},
        "replicas": 3,
        "settings": {"spill_size": "100 GB", "priority": ["crash"], "routes": {"crash": "crashes"}},
        "secrets": {
            kind: {"name": kind.lower()}
            for kind in ("tls", "ticketKeys", "clientCa", "crl", "jwks", "adminTokens", "kafka")
        },
        "env": [{"name": "AWS_REGION", "value": "eu-west-1"}],
        "envFrom": [{"secretRef": {"name": "store"}}],
        "volume": {"size": "1Ti", "storageClass": "fast"},
        "dax": {"enabled": True, "storageClass": "pmem"},
        "mqtt": {"enabled": True},
        "bindAddress": "[::]",
        "service": {
            "type": "LoadBalancer",
            "port": 443,
            "mqttPort": 8883,
            "annotations": {"example.com/scheme": "public"},
            "loadBalancerClass": "example.com/balancer",
            "loadBalancerSourceRanges": ["203.0.113.0/24"],
        },
        "hooks": {"podAnnotations": {"sidecar.istio.io/inject": "false"}},
        "disruptionBudget": {"maxUnavailable": "34%"},
        "serviceAccount": {"annotations": {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/a"}},
        "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
        "prometheusRule": {"enabled": True, "labels": {"release": "prometheus"}},
        "affinity": {"podAntiAffinity": {}},
        "nodeSelector": {"storage": "pmem"},
        "tolerations": [{"key": "pmem", "operator": "Exists"}],
        "podAnnotations": {"owner": "fleet"},
        "podLabels": {"team": "fleet"},
        "extraVolumes": [{"name": "issuer", "configMap": {"name": "issuer"}}],
        "extraVolumeMounts": [{"name": "issuer", "mountPath": "/etc/issuer"}],
    },
)
BARE = merged(
    LEAST,
    {
        "fullnameOverride": "x" * 40,
        "service": {"type": "NodePort", "perPod": True},
        "stopDelaySeconds": 0,
        "checkSettings": False,
        "disruptionBudget": {"enabled": False},
        "serviceAccount": {"create": False},
        "topologySpreadConstraints": [],
    },
)
THROW_AWAY = merged(
    LEAST,
    {
        "volume": {"emptyDir": True},
        "settings": {"replica_store": "s3://fleet/a", "ack": "replicated", "rescue_after": "1min"},
        "envFrom": [{"secretRef": {"name": "store"}}],
    },
)
EXAMPLES = {"least": LEAST, "everything": EVERYTHING, "bare": BARE, "throw-away": THROW_AWAY}
