# What a job's roles use unless `launcher.ROLE.priority_class` names another. A pod without a class has priority 0.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: baton-durable
description: Baton's coordinators, sandbox nodes and gateways. They may preempt any pod of lower priority.
value: 1000
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: baton-preemptible
description: Baton's inference workers and trainers. They give way to ordinary pods.
# The Cluster Autoscaler adds no node for a pod below -10.
value: -5
preemptionPolicy: Never
