# Clients need both ports under one name, and gRPC under the number that /health gives.
apiVersion: v1
kind: Service
metadata:
  name: baton-sandbox
spec:
  sessionAffinity: ClientIP # E2B's polled watchers live in one replica.
  selector:
    app.kubernetes.io/name: baton-sandbox-gateway
  ports:
    - {name: https, port: 8642, targetPort: https}
    - {name: grpc, port: 8643, targetPort: grpc}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: baton-sandbox-gateway
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: baton-sandbox-gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/name: baton-sandbox-gateway
    spec:
      priorityClassName: baton-durable
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: baton-sandbox-gateway
      containers:
        - name: gateway
          image: baton
          command:
            - baton
            - sandbox
            - gateway
            - --host=0.0.0.0
            - --port=8642
            - --grpc-port=8643
            - --tls-cert=/etc/baton/tls/tls.crt
            - --tls-key=/etc/baton/tls/tls.key
            - --tls-ca=/etc/baton/tls/ca.crt
            - --node=baton-sandbox-nodes:8642
            - --node-key-file=/etc/baton/keys/node-key
            - --api-key-file=/etc/baton/keys/api-keys
            - --projects=/etc/baton/keys/projects.toml
          env:
            - {name: HOME, value: /var/lib/baton}
          ports:
            - {name: https, containerPort: 8642}
            - {name: grpc, containerPort: 8643}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /health}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/baton}
            - {name: tmp, mountPath: /tmp}
            - {name: tls, mountPath: /etc/baton/tls, readOnly: true}
            - {name: keys, mountPath: /etc/baton/keys, readOnly: true}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: tls, secret: {secretName: baton-gateway-tls, defaultMode: 0440}}
        - {name: keys, secret: {secretName: baton-sandbox-keys, defaultMode: 0440}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: baton-sandbox-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: baton-sandbox-gateway
