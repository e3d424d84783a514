# KEDA adds a worker for each 500 events of lag, up to one for each partition.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: riparian
spec:
  scaleTargetRef: { name: riparian }
  minReplicaCount: 1
  maxReplicaCount: 16
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: kafka:9093
        consumerGroup: riparian
        topic: tickets
        lagThreshold: "500"
        offsetResetPolicy: earliest
        sasl: scram_sha512
        tls: enable
      authenticationRef: { name: riparian-kafka }
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: riparian-kafka
spec:
  secretTargetRef:
    - { parameter: username, name: riparian-kafka, key: username }
    - { parameter: password, name: riparian-kafka, key: password }
